#pragma once

#include "support/file.hpp"

namespace opforge::internal {

/// A folder that users name, move and keep. Its file `opforge-<kind>` holds the line `format 1`.
struct MarkedFolder {
  Path path;
  const char* kind;

  /// Throws unless it is one, of a format that this release reads.
  void check() const;
  /// Throws unless `mark` may be called: it is new, empty or one already.
  void check_destination() const;
  /// Many processes may do this at once.
  void mark(mode_t mode) const;
};

}  // namespace opforge::internal
