#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "support/file.hpp"

namespace opforge::internal {

/// The right to make one entry, among all threads and processes that share a folder.
///
/// It is an flock(2) on a file, so it ends with its holder. The holder deletes the file before it
/// lets go. Those who waited still have that file open and can read a failure out of it; whoever
/// comes later starts a new one, so a failure is never kept. While the lock is held, the file has a
/// zero byte and the holder's name.
class KeyLock {
 public:
  /// Opens the lock's file, without taking the lock.
  explicit KeyLock(Path path);
  KeyLock(const KeyLock&) = delete;
  KeyLock& operator=(const KeyLock&) = delete;
  ~KeyLock();

  enum class Outcome {
    held,      ///< It is the caller's turn.
    finished,  ///< Another holder has finished. See `failure`.
    timed_out,
  };
  /// Throws if the file system has no locks.
  Outcome wait(std::chrono::steady_clock::time_point deadline);

  /// What the holder that finished left for its waiters; "" if it did not fail.
  [[nodiscard]] std::string failure() const;
  void leave_failure(std::string_view message);

 private:
  [[nodiscard]] bool is_linked() const;
  [[nodiscard]] std::string holder() const;
  [[nodiscard]] std::string text() const;
  /// The text only informs, so a failure to write it is logged and no more.
  void set_text(std::string_view text) const;

  Path path_;
  File file_;
  bool held_ = false;
  bool has_failure_ = false;
};

}  // namespace opforge::internal
