#pragma once

#include "builder/compile/compiler.hpp"
#include "cache/cache.hpp"

// Each op's last miss is a note in the cache. Format 1 is a JSON object: `format`, and the members
// below under their own names. A user's op may have a built-in one's name, so a built-in op's note
// has a key of its own. The first release kept both under the user's key, and wrote no `builtin`.

namespace opforge::internal {

struct Miss {
  std::string op;
  /// Both are empty if a file could not even be read.
  std::string variant;
  std::string target;
  /// In nanoseconds since 1970: its own, and that of its process's first miss.
  std::int64_t time = 0;
  std::int64_t first_time = 0;
  Ingredients ingredients;
  /// By the names in the ingredients.
  std::map<std::string, std::string> paths;
  bool builtin = false;
};

/// There may be no toolchain.
void note_miss(const Cache& cache, const Request& request, const Toolchain* toolchain);

std::optional<Miss> last_miss(const Cache& cache, const std::string& op, bool builtin);

}  // namespace opforge::internal
