#include "builder/generate/kernel_name.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "builder/generate/inspection.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

struct KernelName {
  std::string name;
  std::optional<Strings> arguments;
  /// With its parentheses; empty if it has none.
  std::string parameters;
};

/// One space between words and after a comma, and no other.
std::string respaced(std::string_view text) {
  std::string result;
  for (const auto& piece : split(replace_all(text, ",", ", "), whitespace)) {
    const bool between_words = !result.empty() && is_identifier_character(result.back()) &&
                               is_identifier_character(piece[0]);
    const bool would_join = result.ends_with(piece[0]) &&
                            std::string_view("+-&|'").find(piece[0]) != std::string_view::npos;
    result += (between_words || would_join || result.ends_with(',') ? " " : "") + piece;
  }
  return result;
}

[[noreturn]] void refuse_name(std::string_view text) {
  fail(
      ErrorCode::invalid_argument,
      "{} is not a kernel's name. Write it like scale, ns::scale<float, 4> or add(float*, int), in "
      "at most {} characters.",
      quote(text), longest_kernel_name);
}

/// The name goes into generated source, and must stay within the expression that it is put in.
void check_is_contained(std::string_view text) {
  int depth = 0;
  for (const unsigned char character : text) {
    depth += character == '(' ? 1 : 0;
    depth -= character == ')' ? 1 : 0;
    if (depth < 0 || character < ' ' ||
        std::string_view(";#\\\"{}").find(character) != std::string_view::npos) {
      refuse_name(text);
    }
  }
  if (depth != 0 || text.size() > longest_kernel_name || text.find("//") != std::string::npos ||
      text.find("/*") != std::string::npos) {
    refuse_name(text);
  }
}

KernelName parse_name(std::string_view whole) {
  check_is_contained(whole);
  std::string text = respaced(whole);
  KernelName parsed;
  if (text.ends_with(')')) {
    std::size_t open = text.size() - 1;
    for (int depth = 1; depth > 0;) {
      --open;
      depth += (text[open] == ')' ? 1 : 0) - (text[open] == '(' ? 1 : 0);
    }
    parsed.parameters = text.substr(open);
    text.resize(open);
  }
  if (const auto open = text.find('<'); open != std::string::npos && text.ends_with('>')) {
    parsed.arguments =
        split_arguments(std::string_view(text).substr(open + 1, text.size() - open - 2));
    text.resize(open);
  }
  parsed.name = text.substr(text.starts_with("::") ? 2 : 0);
  const Strings parts = split(parsed.name, ":");
  const auto is_word = [](const std::string& part) {
    return std::ranges::all_of(part,
                               [](char byte) { return byte < 0 || is_identifier_character(byte); });
  };
  if (parts.empty() || join(parts, "::") != parsed.name || !std::ranges::all_of(parts, is_word)) {
    refuse_name(whole);
  }
  return parsed;
}

/// In a file, where all these names are known, one of each type's is chosen.
std::string usual_spelling(const std::string& argument) {
  static const auto& usual =
      *new std::map<std::string_view, std::string_view>{{"half", "__half"},
                                                        {"half2", "__half2"},
                                                        {"nv_bfloat16", "__nv_bfloat16"},
                                                        {"c10::Half", "at::Half"},
                                                        {"c10::BFloat16", "at::BFloat16"},
                                                        {"int8_t", "signed char"},
                                                        {"uint8_t", "unsigned char"},
                                                        {"int16_t", "short"},
                                                        {"uint16_t", "unsigned short"},
                                                        {"int32_t", "int"},
                                                        {"uint32_t", "unsigned int"},
                                                        {"unsigned", "unsigned int"},
                                                        {"long", "int64_t"}};
  const auto found = usual.find(argument);
  return found == usual.end() ? argument : std::string(found->second);
}

bool is_pack(const TemplateParameter& parameter) {
  return parameter.type.ends_with("...");
}

Strings checked_arguments(const OutlineKernel& kernel, const KernelName& wanted, bool in_file) {
  const auto& parameters = kernel.template_parameters;
  Strings arguments = wanted.arguments.value_or(Strings{});
  const auto needed = std::ranges::count_if(parameters, [](const TemplateParameter& parameter) {
    return parameter.fallback.empty() && !is_pack(parameter);
  });
  if (std::ssize(arguments) < needed ||
      (arguments.size() > parameters.size() && std::ranges::none_of(parameters, is_pack))) {
    fail(ErrorCode::invalid_argument, "{} is given {} template arguments, and is declared as {}",
         kernel.name, arguments.size(), declaration_of(kernel));
  }
  if (in_file) {
    std::ranges::transform(arguments, arguments.begin(), usual_spelling);
  }
  while (!arguments.empty() && arguments.size() <= parameters.size() &&
         arguments.back() == usual_spelling(respaced(parameters[arguments.size() - 1].fallback))) {
    arguments.pop_back();
  }
  return arguments;
}

Variant variant_of(const OutlineKernel& kernel, const KernelName& wanted, bool in_file) {
  const Strings arguments = checked_arguments(kernel, wanted, in_file);
  const std::string entry = kernel.template_parameters.empty()
                                ? kernel.name
                                : formatted("{}<{}>", kernel.name, join(arguments, ", "));
  return {.name = entry + kernel.overload, .entry = entry, .overload = kernel.overload};
}

std::string signature_of(const OutlineKernel& kernel) {
  Strings types;
  std::ranges::transform(kernel.parameters, std::back_inserter(types), &OutlineParameter::type);
  return formatted("({})", join(types, ", "));
}

std::vector<const OutlineKernel*> kernels_named(const Outline& outline, const KernelName& wanted) {
  std::vector<const OutlineKernel*> found;
  for (const OutlineKernel& kernel : outline.kernels) {
    if ((kernel.name == wanted.name || kernel.name.ends_with("::" + wanted.name)) &&
        (wanted.parameters.empty() || wanted.parameters == respaced(signature_of(kernel)))) {
      found.push_back(&kernel);
    }
  }
  const auto prefer = [&](const auto& test) {
    if (std::ranges::any_of(found, test)) {
      std::erase_if(found, std::not_fn(test));
    }
  };
  prefer([&](const OutlineKernel* kernel) { return kernel->name == wanted.name; });
  prefer([&](const OutlineKernel* kernel) {
    return kernel->template_parameters.empty() != wanted.arguments.has_value();
  });
  prefer([&](const OutlineKernel* kernel) {
    return kernel->template_parameters.size() == wanted.arguments.value_or(Strings{}).size();
  });
  return found;
}

Variant unlisted_variant(const KernelName& wanted) {
  const std::string entry = wanted.arguments
                                ? formatted("{}<{}>", wanted.name, join(*wanted.arguments, ", "))
                                : wanted.name;
  return {.name = entry + wanted.parameters,
          .entry = wanted.parameters.empty()
                       ? entry
                       : formatted("static_cast<void (*){}>(&{})", wanted.parameters, entry)};
}

}  // namespace

Strings split_arguments(std::string_view list) {
  Strings arguments;
  int angles = 0;
  int brackets = 0;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const char character = list[at];
    brackets += (character == '(' || character == '[' ? 1 : 0) -
                (character == ')' || character == ']' ? 1 : 0);
    angles += brackets > 0 ? 0 : (character == '<' ? 1 : 0) - (character == '>' ? 1 : 0);
    if (character == ',' && angles <= 0 && brackets == 0) {
      arguments.emplace_back(trim(list.substr(begin, at - begin)));
      begin = at + 1;
    }
  }
  if (!trim(list).empty()) {
    arguments.emplace_back(trim(list.substr(begin)));
  }
  return arguments;
}

Variant choose_variant(const OpSource& op, const std::optional<Outline>& outline,
                       std::string_view name) {
  if (op.has_manifest()) {
    return op.variant(name);
  }
  const bool in_file = op.kind() == SourceKind::file;
  const KernelName wanted = parse_name(name);
  const auto found =
      outline ? kernels_named(*outline, wanted) : std::vector<const OutlineKernel*>();
  // In a string, which is not sliced, a parameter list also tells a kernel from other functions.
  if (found.size() == 1 &&
      (in_file || wanted.parameters.empty() || !found.front()->overload.empty())) {
    return variant_of(*found.front(), wanted, in_file);
  }
  Strings choices;
  for (const OutlineKernel* kernel : found) {
    choices.push_back(kernel->name + kernel->overload);
  }
  if (choices.size() > 1) {
    fail(ErrorCode::invalid_argument, "{} has several kernels {}. Name one of: {}", op.name(),
         quote(name), join(choices, "; "));
  }
  // NVRTC has the last word on a string, in which a macro may make the name.
  if (!in_file && (op.mentions(split(wanted.name, ":").back()) || op.mentions("##"))) {
    return unlisted_variant(wanted);
  }
  for (const OutlineKernel& kernel : outline.value_or(Outline{}).kernels) {
    choices.push_back(kernel.name + kernel.overload);
  }
  fail(ErrorCode::invalid_argument, "{} has no kernel {}.{}", op.name(), quote(name),
       choices.empty() ? "" : " It has " + join(choices, ", ") + ".");
}

std::vector<Variant> variants_in(const OpSource& op, const Outline& outline) {
  std::vector<Variant> variants;
  std::set<std::string> names;
  for (const OutlineKernel& kernel : outline.kernels) {
    for (const auto& instance :
         kernel.template_parameters.empty() ? Strings{""} : kernel.instances) {
      Variant variant =
          variant_of(kernel, parse_name(kernel.name + instance), op.kind() == SourceKind::file);
      if (names.insert(variant.name).second) {
        variants.push_back(std::move(variant));
      }
    }
  }
  if (variants.size() > most_variants) {
    fail(ErrorCode::invalid_op, "{} has over {} kernels and instances", op.name(), most_variants);
  }
  return variants;
}

Strings idle_templates(const Outline& outline) {
  Strings names;
  for (const OutlineKernel& kernel : outline.kernels) {
    if (!kernel.template_parameters.empty() && kernel.instances.empty()) {
      names.push_back(kernel.name + kernel.overload);
    }
  }
  return names;
}

Variant templates_variant() {
  return {.name = "(templates)", .entry = std::string(templates_entry)};
}

std::string declaration_of(const OutlineKernel& kernel) {
  Strings heads;
  for (const auto& [name, type, fallback] : kernel.template_parameters) {
    heads.emplace_back(
        trim(formatted("{} {}{}{}", type, name, fallback.empty() ? "" : " = ", fallback)));
  }
  Strings parameters;
  for (const OutlineParameter& parameter : kernel.parameters) {
    parameters.emplace_back(trim(parameter.type + " " + parameter.name));
  }
  return formatted("{}{}({})", heads.empty() ? "" : formatted("template <{}> ", join(heads, ", ")),
                   kernel.name, join(parameters, ", "));
}

}  // namespace opforge::internal
