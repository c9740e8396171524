#include "builder/generate/manifest.hpp"

#include <toml++/toml.h>

#include <algorithm>

#include "builder/generate/options.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr int manifest_format = 1;
constexpr std::size_t longest_name = 64;
/// Each dot in a key is a level of nesting, which the TOML library does not limit itself.
constexpr std::ptrdiff_t most_dots_on_a_line = 256;

int line_of(const toml::node& node) {
  return std::max(1, static_cast<int>(node.source().begin.line));
}

using Member = std::pair<std::string, const toml::node*>;

/// The library sorts a table by key. This gives the order that the author wrote.
std::vector<Member> members_of(const toml::table& table) {
  std::vector<Member> members;
  for (const auto& [key, node] : table) {
    members.emplace_back(key.str(), &node);
  }
  std::ranges::stable_sort(members, [](const Member& first, const Member& second) {
    return first.second->source().begin < second.second->source().begin;
  });
  return members;
}

/// One of the top-level `[axes]`.
struct SharedAxis {
  Axis axis;
  int line;
  bool is_used = false;
};
using SharedAxes = std::vector<SharedAxis>;

std::string placeholder_of(const Axis& axis) {
  return "{" + axis.name + "}";
}

class Reader {
 public:
  explicit Reader(const Path& path) : path_(path) {}

  [[nodiscard]] Manifest read(std::string_view text) const {
    const toml::table root = parse(text);
    if (const auto* format = root.get("format");
        format != nullptr && format->value_exact<std::int64_t>() != manifest_format) {
      refuse(*format, formatted("this opforge reads only `format = {}`", manifest_format));
    }
    allow_only(root,
               {"format", "name", "requires", "uses", "options", "defines", "axes", "kernels"});
    const toml::node& name = required(root, "name", "name = \"my_op\"");
    Manifest manifest{.name = checked_name(name, text_of(name, "name")),
                      .required = features(root, "requires"),
                      .used = features(root, "uses")};
    for (const toml::node& node : list(root, "options")) {
      manifest.options.push_back(option(node));
    }
    for (const toml::node& node : list(root, "defines")) {
      manifest.defines.push_back(define(node));
    }
    SharedAxes shared;
    for (const auto& [key, node] : axes_in(root)) {
      shared.push_back({axis(key, *node), line_of(*node)});
    }
    const toml::node& kernels = required(root, "kernels", "[kernels.my_kernel]");
    std::size_t variants = 0;
    for (const auto& [key, node] : members_of(table_of(kernels, "kernels"))) {
      manifest.kernels.push_back(kernel(key, *node, shared));
      variants += variant_count(manifest.kernels.back());
      if (variants > most_variants) {
        refuse(*node, formatted("an op may have at most {} variants", most_variants));
      }
    }
    if (const auto idle = std::ranges::find(shared, false, &SharedAxis::is_used);
        idle != shared.end()) {
      refuse(idle->line,
             formatted("no kernel uses the shared axis '{0}'. Remove it, or put {{{0}}} in the "
                       "'entry' of a kernel that has no axis of that name itself.",
                       idle->axis.name));
    }
    return manifest;
  }

 private:
  [[noreturn]] void refuse(int line, const std::string& cause) const {
    fail(ErrorCode::invalid_op, "{}:{}: {}", path_.native(), line, cause);
  }
  [[noreturn]] void refuse(const toml::node& node, const std::string& cause) const {
    refuse(line_of(node), cause);
  }

  [[nodiscard]] toml::table parse(std::string_view text) const {
    int line = 1;
    std::ptrdiff_t dots = 0;
    for (const char character : text) {
      line += character == '\n' ? 1 : 0;
      dots = character == '\n' ? 0 : dots + (character == '.' ? 1 : 0);
      if (dots > most_dots_on_a_line) {
        refuse(line, formatted("a line may hold at most {} dots", most_dots_on_a_line));
      }
    }
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      refuse(static_cast<int>(error.source().begin.line), std::string(error.description()));
    }
  }

  void allow_only(const toml::table& table, const Strings& keys) const {
    for (const auto& [key, node] : members_of(table)) {
      if (std::ranges::count(keys, key) == 0) {
        refuse(*node,
               formatted("unknown key {}. The keys here are {}.", quote(key), join(keys, ", ")));
      }
    }
  }

  const toml::node& required(const toml::table& table, const char* key, const char* example) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) {
      refuse(table, formatted("'{}' is missing. Add a line such as: {}", key, example));
    }
    return *node;
  }

  [[nodiscard]] const toml::table& table_of(const toml::node& node, std::string_view what) const {
    if (!node.is_table() || node.as_table()->empty()) {
      refuse(node, formatted("{} must be a table that is not empty", quote(what)));
    }
    return *node.as_table();
  }

  /// One line of text, since it may end up in generated source.
  [[nodiscard]] std::string text_of(const toml::node& node, std::string_view what) const {
    std::string text(trim(node.value_exact<std::string>().value_or("")));
    const auto is_control = [](unsigned char byte) { return byte < ' '; };
    if (text.empty() || std::ranges::any_of(text, is_control)) {
      refuse(node, formatted("{} must be one line of text, in quotes", quote(what)));
    }
    return text;
  }

  [[nodiscard]] std::string checked_name(const toml::node& node, const std::string& name) const {
    if (!is_identifier(name) || name.size() > longest_name) {
      refuse(node, formatted("{} is not a name. Use up to {} letters, digits and underscores.",
                             quote(name), longest_name));
    }
    return name;
  }

  const toml::array& list(const toml::table& table, const char* key) const {
    static const toml::array none;
    const toml::node* node = table.get(key);
    if (node != nullptr && !node->is_array()) {
      refuse(*node, formatted("'{0}' must be a list, as in {0} = [\"...\"]", key));
    }
    return node == nullptr ? none : *node->as_array();
  }

  Features features(const toml::table& table, const char* key) const {
    Features found;
    for (const toml::node& node : list(table, key)) {
      const std::string name = text_of(node, key);
      const auto* info = std::ranges::find(all_features, name, &FeatureInfo::name);
      if (info == all_features.end()) {
        const Target has_all{.sm = 90, .scope = Target::Scope::arch};
        refuse(node, formatted("unknown feature {}. The features are {}.", quote(name),
                               join(feature_names(has_all.features()), ", ")));
      }
      found.insert(info->feature);
    }
    return found;
  }

  [[nodiscard]] std::string option(const toml::node& node) const {
    std::string text = text_of(node, "options");
    if (!is_allowed_option(text)) {
      refuse(node, formatted("{} is not an option that an op may set. Those are: {}", quote(text),
                             allowed_options_text()));
    }
    return text;
  }

  [[nodiscard]] std::string define(const toml::node& node) const {
    const std::string text = text_of(node, "defines");
    try {
      return checked_define(text);
    } catch (const Error& error) {
      refuse(node, error.what());
    }
  }

  /// Text that goes into generated source must stay within the expression that it is put in.
  [[nodiscard]] std::string code_of(const toml::node& node, std::string_view what) const {
    if (const auto* number = node.as_integer()) {
      return std::to_string(number->get());
    }
    if (const auto* flag = node.as_boolean()) {
      return flag->get() ? "true" : "false";
    }
    std::string code = text_of(node, what);
    if (code.find_first_of(";#\\\"") != std::string::npos || code.find("//") != std::string::npos ||
        code.find("/*") != std::string::npos) {
      refuse(node, formatted("{} is not a C++ name or template argument", quote(code)));
    }
    return code;
  }

  [[nodiscard]] Axis axis(const std::string& name, const toml::node& node) const {
    Axis result{.name = checked_name(node, name)};
    const auto add = [&](const toml::node& at, const std::string& label, const std::string& code) {
      if (std::ranges::count(result.values, label, &AxisValue::label) > 0) {
        refuse(at, formatted("the axis '{}' has {} twice", name, quote(label)));
      }
      result.values.push_back({label, code});
    };
    if (const auto* values = node.as_array()) {
      for (const toml::node& value : *values) {
        add(value, code_of(value, name), code_of(value, name));
      }
    } else if (const auto* labelled = node.as_table()) {
      for (const auto& [label, value] : members_of(*labelled)) {
        if (label.empty() || !std::ranges::all_of(label, is_identifier_character)) {
          refuse(*value, formatted("{} is not a label. Use letters, digits and underscores.",
                                   quote(label)));
        }
        add(*value, label, code_of(*value, name));
      }
    }
    if (result.values.empty()) {
      refuse(node, formatted("the axis '{}' needs values, as in [\"float\", \"double\"] or "
                             "{{ fp32 = \"float\" }}",
                             name));
    }
    return result;
  }

  [[nodiscard]] std::vector<Member> axes_in(const toml::table& table) const {
    const toml::node* axes = table.get("axes");
    return axes == nullptr ? std::vector<Member>() : members_of(table_of(*axes, "axes"));
  }

  [[nodiscard]] KernelSpec kernel(const std::string& name, const toml::node& node,
                                  SharedAxes& shared) const {
    const toml::table& table = table_of(node, "kernels." + name);
    allow_only(table, {"source", "entry", "axes"});
    const toml::node& source = required(table, "source", "source = \"kernel.cuh\"");
    const toml::node* entry = table.get("entry");
    KernelSpec spec{.name = checked_name(node, name),
                    .source = text_of(source, "source"),
                    .source_line = line_of(source),
                    .entry = entry != nullptr ? code_of(*entry, "entry") : name,
                    .entry_line = line_of(entry != nullptr ? *entry : node)};
    Strings placeholders;
    for (const auto& [key, values] : axes_in(table)) {
      spec.axes.push_back(axis(key, *values));
      placeholders.push_back(placeholder_of(spec.axes.back()));
    }
    if (entry == nullptr && !placeholders.empty()) {
      spec.entry += "<" + join(placeholders, ", ") + ">";
    }
    for (SharedAxis& each : shared) {
      if (const std::string placeholder = placeholder_of(each.axis);
          spec.entry.find(placeholder) != std::string::npos &&
          std::ranges::count(placeholders, placeholder) == 0) {
        each.is_used = true;
        spec.axes.push_back(each.axis);
        placeholders.push_back(placeholder);
      }
    }
    check_placeholders(spec, placeholders);
    std::ranges::stable_sort(
        spec.axes, {}, [&](const Axis& each) { return spec.entry.find(placeholder_of(each)); });
    return spec;
  }

  void check_placeholders(const KernelSpec& spec, const Strings& placeholders) const {
    std::string rest = spec.entry;
    for (const auto& placeholder : placeholders) {
      if (rest.find(placeholder) == std::string::npos) {
        refuse(spec.entry_line, formatted("'entry' does not use the axis {}", placeholder));
      }
      rest = replace_all(rest, placeholder, "");
    }
    if (const auto open = rest.find_first_of("{}"); open != std::string::npos) {
      refuse(spec.entry_line, formatted("{} in 'entry' names no axis",
                                        quote(rest.substr(open, rest.find('}', open) - open + 1))));
    }
  }

  /// Stops growing just past the limit, so that it cannot overflow.
  static std::size_t variant_count(const KernelSpec& spec) {
    std::size_t count = 1;
    for (const Axis& each : spec.axes) {
      count = std::min(count * each.values.size(), most_variants + 1);
    }
    return count;
  }

  const Path& path_;
};

}  // namespace

Manifest parse_manifest(std::string_view text, const Path& path) {
  return Reader(path).read(text);
}

}  // namespace opforge::internal
