#pragma once

#include <map>
#include <set>
#include <string>

#include "builder/sources/source_tree.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

/// A source and every header of the user's that it can reach, as NVRTC gets them: in memory.
///
/// NVRTC matches an `#include` against these names letter for letter. So each file has one name
/// that says nothing of where it lies (`op/kernel.cuh`, `include/util.h`), and each `#include` of
/// it is rewritten to that name, on the same line.
struct SourceSet {
  /// The name of the file that the others were reached from.
  std::string root;
  /// Text by name.
  std::map<std::string, std::string> files;
  /// The names that were included and not found: CUDA's headers, mistakes, or dead branches.
  std::set<std::string> external;
  /// A hash of `files`.
  Digest digest;
  /// Paths by name, to put back into the compiler's messages. No key depends on them.
  std::map<std::string, Path> paths;
  /// Where its headers were looked for. No key depends on them either.
  Paths include_folders;

  /// Whether any file has this text, in a comment or not.
  [[nodiscard]] bool mentions(std::string_view text) const;

  /// Part of stored formats: the root, the external names, and then each file's name and text. The
  /// paths are left out, and a decoded set has the names in their place.
  [[nodiscard]] std::string encode() const;
  static SourceSet decode(std::string_view bytes);
};

struct IncludeSearch {
  SourceTree tree;
  /// The op's own folder.
  Path home;
  Paths include_folders;
  /// `NAME=VALUE` texts, since a computed `#include` may use one.
  Strings defines;
  /// The names given with -U.
  Strings undefines;
  /// PyTorch's headers count as not found, wherever they are.
  bool without_frameworks = false;
};

inline constexpr std::size_t most_source_files = 4096;
inline constexpr std::size_t most_source_bytes = std::size_t{64} << 20;

SourceSet collect_sources(const Path& root, const IncludeSearch& search);

/// A hash of every file in `folders` that including `names` can reach. `read` gets their paths.
Digest digest_of_headers(const std::set<std::string>& names, const Paths& folders, Paths& read);

}  // namespace opforge::internal
