#pragma once

#include <map>

#include "builder/generate/catalog.hpp"

// A record names built-in variants as the release that wrote it did. When a kernel is renamed,
// moved or split, `ops/<op>/moved.toml` says what a program that loaded it loads today:
//
//   "forward<{type}, {width}>" = ["attention/forward<{type}, {width}, {kind}>", "combine<{type}>"]
//   "advance" = []
//
// A key is a variant's name in that op. Its list has today's variants, after `op/` if they are in
// another op. `{name}` stands for one whole label: the one that it has in the key, or else every
// one. A variant that still exists is its own successor as well, and rules apply to their results
// too.

namespace opforge::internal {

struct BuiltinVariant {
  std::shared_ptr<const OpSource> op;
  const Variant* variant;
};

/// Finds today's variants for the names of any release. It opens each op once.
class Successors {
 public:
  explicit Successors(const Catalog& catalog) : catalog_(catalog) {}

  /// Nothing if the name is unknown, and an empty list if nothing takes its place. Throws if a rule
  /// for it leads to no variant.
  std::optional<std::vector<BuiltinVariant>> of(const std::string& op, const std::string& variant);

 private:
  struct Rule {
    std::string former;
    Strings successors;
    /// `path:line`.
    std::string origin;
  };
  struct Known {
    /// Null if there is no such op, or it has no kernels.
    std::shared_ptr<const OpSource> source;
    std::vector<Rule> rules;
  };
  using Labels = std::map<std::string, std::string>;

  const Known& known(const std::string& op);
  /// These add to `found` what it lacks, and say whether anything matched.
  bool add_matches(const std::string& op, std::string_view pattern, const Labels& labels,
                   std::vector<BuiltinVariant>& found);
  bool follow_rules(const std::string& op, const std::string& variant,
                    std::vector<BuiltinVariant>& found);

  Catalog catalog_;
  std::map<std::string, Known> known_;
};

}  // namespace opforge::internal
