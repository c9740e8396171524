#pragma once

#include "builder/runtime/session.hpp"
#include "builder/service/misses.hpp"

namespace opforge::internal {

struct Difference {
  /// `variant`, `target`, `file`, `option` or `compiler`.
  std::string kind;
  std::string name;
  /// What the entry has, and what the miss asked for. Either is empty if it lacks the thing.
  std::string held;
  std::string asked;
};

struct NearestEntry {
  Labels labels;
  /// The cache's folder, or a bundle.
  Path folder;
  std::vector<Difference> differences;
};

struct MissExplanation {
  Miss miss;
  /// Nothing if no other entry is of that op.
  std::optional<NearestEntry> nearest;
};

/// The last miss of a built-in op, of a path, or of the op with that name. Nothing if none is
/// known.
std::optional<MissExplanation> explain_last_miss(const Session& session, const std::string& op);

}  // namespace opforge::internal
