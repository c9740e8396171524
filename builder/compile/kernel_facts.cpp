#include "builder/compile/kernel_facts.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "builder/generate/kernel_name.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// The size of a declaration such as `.param .u64 .ptr p` or `.param .align 8 .b8 p[24]`.
std::uint32_t size_of_parameter(std::string_view declaration) {
  for (const std::string_view word : split(declaration, whitespace)) {
    const bool typed = word.size() > 2 && word[0] == '.';
    if (const auto bits = typed ? parse_integer(word.substr(2)) : std::nullopt) {
      return static_cast<std::uint32_t>(*bits / 8 * integer_after(declaration, "[").value_or(1));
    }
  }
  fail(ErrorCode::compile_failed, "cannot tell the size of the parameter {}", quote(declaration));
}

/// The number that stands just before `label`, as in `16 bytes spill stores`; else 0.
int number_before(std::string_view text, std::string_view label) {
  const auto at = text.find(label);
  const auto before = text.substr(0, at == std::string_view::npos ? 0 : at);
  return static_cast<int>(parse_integer(before.substr(before.rfind(' ') + 1)).value_or(0));
}

int thread_bound_of(const std::string& symbol, std::string_view ptx) {
  ptx.remove_prefix(std::min(ptx.size(), ptx.find(formatted(".entry {}(", symbol))));
  int threads = 0;
  for (const auto& directive : split(ptx.substr(0, ptx.find('{')), "\n")) {
    if (trim(directive).starts_with(".maxntid")) {
      threads = 1;
      for (const auto& word : split(directive, " \t,")) {
        threads *= static_cast<int>(parse_integer(word).value_or(1));
      }
    }
  }
  return threads;
}

Resources resources_of(const std::string& symbol, std::string_view log, std::string_view ptx) {
  const auto start = log.find(formatted("Function properties for {}\n", symbol));
  if (start == std::string_view::npos) {
    return {};
  }
  log.remove_prefix(start);
  // As in `Used 32 registers, used 1 barriers, 4224 bytes smem`.
  log = log.substr(0, log.find('\n', log.find(" registers")));
  return {.registers = number_before(log, " registers"),
          .stack_bytes = number_before(log, " bytes stack frame"),
          .spill_bytes = number_before(log, " bytes spill stores"),
          .shared_bytes = number_before(log, " bytes smem"),
          .max_threads = thread_bound_of(symbol, ptx)};
}

/// Empty if it cannot be done.
std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : "";
}

/// A name that is the same in each kernel's image; empty for a vtable and its like.
std::string variable_name(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) {
    return symbol;
  }
  std::string name = symbol.starts_with("_ZT") ? "" : tidy_type(demangled(symbol));
  // What has internal linkage is in a namespace that is named after the compile.
  for (auto at = name.find("_INTERNAL_"); at != std::string::npos;
       at = name.find("_INTERNAL_", at)) {
    const bool starts_name = at == 0 || !is_identifier_character(name[at - 1]);
    const auto end = name.find("::", at);
    if (starts_name && end != std::string::npos) {
      name.erase(at, end + 2 - at);
    } else {
      ++at;
    }
  }
  // Only the symbol tells apart two static variables of one name in one function.
  const std::string own = name.substr(name.rfind(':') + 1);
  if (symbol.starts_with("_ZZ") && !symbol.ends_with(own)) {
    name += " " + symbol.substr(symbol.rfind('_') + 1);
  }
  return name;
}

/// What stands between the outermost angle brackets.
Strings arguments_of(std::string_view type) {
  const auto open = type.find('<');
  return open == std::string_view::npos
             ? Strings{}
             : split_arguments(type.substr(open + 1, type.rfind('>') - open - 1));
}

}  // namespace

std::string description_of(const std::string& address) {
  return formatted("&opforge_prelude::described<decltype(opforge_prelude::signature_of({}))>",
                   address);
}

void read_parameters(const std::string& lowered_description, Artifact& artifact) {
  const Strings outer = arguments_of(demangled(lowered_description));
  const Strings described = outer.empty() ? Strings{} : arguments_of(outer.front());
  for (std::size_t index = 0; index < artifact.parameter_sizes.size(); ++index) {
    const std::uint32_t size = artifact.parameter_sizes[index];
    const Strings parts = index < described.size() ? arguments_of(described[index]) : Strings{};
    if (parts.size() != 6) {
      artifact.parameters.push_back({.type = formatted("{} bytes", size), .size = size});
      continue;
    }
    const auto number = [&](int at) {
      return static_cast<std::uint32_t>(parse_integer(parts[at]).value_or(0));
    };
    const bool is_pointer = number(2) != 0;
    artifact.parameters.push_back(
        {.type = tidy_type(parts[0]),
         .size = size,
         .scalar = (is_pointer ? element_named : scalar_named)(tidy_type(parts[1])),
         .element_size = number(4),
         .element_alignment = number(5),
         .is_pointer = is_pointer,
         .is_const = number(3) != 0});
  }
}

void read_variables(std::string_view ptx, Artifact& artifact) {
  for (std::size_t at = ptx.find("\n."); at != std::string_view::npos;
       at = ptx.find("\n.", at + 1)) {
    // As in `.const .align 4 .b8 table[64] = {...};`.
    const auto whole = trim(ptx.substr(at, ptx.find_first_of("=;\n", at + 1) - at));
    const bool is_global = whole.find(".global ") != std::string_view::npos;
    if ((!is_global && whole.find(".const ") == std::string_view::npos) ||
        whole.starts_with(".extern") || whole.starts_with(".file")) {
      continue;
    }

    const std::string symbol = split(split(whole, " ").back(), "[").front();
    // A kernel's own statics are shared with no other, and must not keep it loaded.
    const bool is_kernels =
        artifact.symbol.starts_with("_Z")
            ? symbol.starts_with("_ZZ" + artifact.symbol.substr(2))
            : symbol.starts_with(formatted("_ZZ{}{}E", artifact.symbol.size(), artifact.symbol));
    const std::string name = is_kernels ? "" : variable_name(symbol);
    if (!name.empty() && !name.starts_with('$') && whole.find("ref ") == std::string_view::npos) {
      artifact.variables.push_back(
          {{.name = name, .size = size_of_parameter(whole)}, symbol, is_global});
    }
  }
}

void read_signature(std::string_view ptx, Artifact& artifact) {
  // A letter outside ASCII is `\u00f6` in the name that NVRTC gives, and `_u00f6` in its code.
  std::ranges::replace(artifact.symbol, '\\', '_');
  const std::string opening = formatted(".entry {}(", artifact.symbol);
  const auto start = ptx.find(opening);
  if (start == std::string_view::npos) {
    fail(ErrorCode::compile_failed, "the entry is not a __global__ function");
  }
  artifact.max_threads = thread_bound_of(artifact.symbol, ptx);
  ptx.remove_prefix(start + opening.size());
  const auto end = ptx.find(')');
  for (const auto& declaration : split(trim(ptx.substr(0, end)), ",")) {
    artifact.parameter_sizes.push_back(size_of_parameter(declaration));
  }
}

void read_resources(std::string_view log, std::string_view ptx, Artifact& artifact) {
  for (std::string& symbol : split(artifact.target.is_ptx() ? "" : artifact.symbol, "\n")) {
    std::ranges::replace(symbol, '\\', '_');
    artifact.resources.push_back(resources_of(symbol, log, ptx));
  }
  if (artifact.resources.size() == 1) {
    artifact.registers = artifact.resources[0].registers;
    artifact.stack_bytes = artifact.resources[0].stack_bytes;
    artifact.spill_bytes = artifact.resources[0].spill_bytes;
  }
}

}  // namespace opforge::internal
