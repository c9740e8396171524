#include "builder/service/successors.hpp"

#include <toml++/toml.h>

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Adds the label that each new `{name}` of the pattern stands for.
bool matches(std::string_view pattern, std::string_view variant,
             std::map<std::string, std::string>& labels) {
  return std::ranges::equal(
      split(pattern, "<>, "), split(variant, "<>, "),
      [&](const std::string& wanted, const std::string& word) {
        return word ==
               (wanted.starts_with('{') ? labels.try_emplace(wanted, word).first->second : wanted);
      });
}

toml::table parse_rules(const SourceTree& tree, const Path& path) {
  try {
    return tree.locate(path) ? toml::parse(tree.read(path)) : toml::table();
  } catch (const toml::parse_error& error) {
    fail(ErrorCode::invalid_op, "{}:{}: {}", path.native(), error.source().begin.line,
         error.description());
  }
}

}  // namespace

std::optional<std::vector<BuiltinVariant>> Successors::of(const std::string& op,
                                                          const std::string& variant) {
  std::vector<BuiltinVariant> found;
  const bool exists = add_matches(op, variant, {}, found);
  if (!follow_rules(op, variant, found) && !exists) {
    return std::nullopt;
  }
  // The list grows meanwhile.
  for (std::size_t next = 0; next < found.size(); ++next) {
    follow_rules(found[next].op->name(), found[next].variant->name, found);
  }
  return found;
}

const Successors::Known& Successors::known(const std::string& op) {
  if (const auto entry = known_.find(op); entry != known_.end()) {
    return entry->second;
  }
  Known made;
  if (const BuiltinOp* builtin = catalog_.find(op); builtin != nullptr && !builtin->on_host) {
    made.source = catalog_.open_builtin(op);
  }
  const Path path = Path("ops") / op / "moved.toml";
  for (const auto& [key, node] : parse_rules(SourceTree(catalog_.files), path)) {
    Rule rule{.former = std::string(key.str()),
              .origin = formatted("{}:{}", path.native(), node.source().begin.line)};
    const toml::array* list = node.as_array();
    if (list == nullptr || !(list->empty() || list->is_homogeneous<std::string>())) {
      fail(ErrorCode::invalid_op, "{}: {} needs a list of variants' names", rule.origin,
           quote(rule.former));
    }
    for (const toml::node& successor : *list) {
      rule.successors.push_back(successor.as_string()->get());
    }
    made.rules.push_back(std::move(rule));
  }
  return known_.emplace(op, std::move(made)).first->second;
}

bool Successors::add_matches(const std::string& op, std::string_view pattern, const Labels& labels,
                             std::vector<BuiltinVariant>& found) {
  const auto& source = known(op).source;
  if (!source) {
    return false;
  }
  bool any = false;
  for (const Variant& variant : source->variants()) {
    if (Labels own = labels; matches(pattern, variant.name, own)) {
      any = true;
      if (std::ranges::count(found, &variant, &BuiltinVariant::variant) == 0) {
        found.push_back({source, &variant});
      }
    }
  }
  return any;
}

bool Successors::follow_rules(const std::string& op, const std::string& variant,
                              std::vector<BuiltinVariant>& found) {
  bool any = false;
  for (const Rule& rule : known(op).rules) {
    Labels labels;
    if (!matches(rule.former, variant, labels)) {
      continue;
    }
    any = true;
    for (const std::string& successor : rule.successors) {
      const std::size_t slash = successor.find('/');
      const std::string home = slash == std::string::npos ? op : successor.substr(0, slash);
      if (!add_matches(home, successor.substr(slash + 1), labels, found)) {
        fail(ErrorCode::invalid_op, "{}: for {}, {} names no variant", rule.origin, variant,
             quote(successor));
      }
    }
  }
  return any;
}

}  // namespace opforge::internal
