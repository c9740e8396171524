#pragma once

#include <map>
#include <span>
#include <string>

#include "builder/probe/target.hpp"

namespace opforge::internal {

/// What a compile reads, and so where it may name a macro.
struct MacroUsers {
  /// Text by name.
  const std::map<std::string, std::string>& files;
  /// NVRTC's, defines among them.
  const Strings& options;
  /// The kernel's C++ name, with its template arguments.
  std::string_view entry;
};

struct FeatureMacro {
  std::string_view name;
  bool value;
};

/// The feature macros that a compile gets. They are part of its request's key, so a macro that
/// every source got would make all users' bundles miss. Hence only the first `universal_features`
/// are always there. A later one is there if the compile names it: as a whole word, even in a
/// comment, or as the words `OPFORGE_HAS_` and the rest, along with a `##` that may join them.
/// A caller who gives a later one with -D or -U keeps the say on it.
std::vector<FeatureMacro> feature_macros(const Target& target, const MacroUsers& users,
                                         std::span<const FeatureInfo> features = all_features);

}  // namespace opforge::internal
