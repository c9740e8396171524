#pragma once

#include <csignal>

// What keeps a library's own files from harming the process that hosts it.

namespace opforge::internal {

/// Moves a new descriptor above 2. Where a standard stream is closed, it would otherwise get all
/// that is written to that stream. -1 stays, with its errno.
int above_standard_streams(int descriptor);

/// While one exists, a write of this thread to a closed pipe, or past the limit of a file's size,
/// fails with its errno and raises no signal. No disposition is changed.
class QuietWrites {
 public:
  QuietWrites();
  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;
  ~QuietWrites();

 private:
  /// Those that the thread did not block already.
  sigset_t held_{};
};

}  // namespace opforge::internal
