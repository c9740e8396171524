#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "opforge/error.hpp"
#include "support/file.hpp"
#include "support/text.hpp"

namespace opforge::internal {

/// One end of a socket that carries lists of byte strings.
class Channel {
 public:
  explicit Channel(File socket) : socket_(std::move(socket)) {}

  /// False if the other end is gone.
  [[nodiscard]] bool send(const Strings& message) const;
  /// Whether a message, or the end of the stream, arrives within `limit`.
  [[nodiscard]] bool wait(std::chrono::milliseconds limit) const;
  /// Nothing if the other end is gone.
  [[nodiscard]] std::optional<Strings> receive() const;

 private:
  File socket_;
};

/// A child ended as one does that runs out of stack or memory, and not by another's hand.
class Crash : public Error {
 public:
  explicit Crash(const std::string& message) : Error(ErrorCode::io, message) {}
};

/// A child process that answers messages on its standard input. It is killed when this is dropped.
class ChildProcess {
 public:
  /// Spawns without fork(), so that it is safe and quick in a large, threaded caller.
  explicit ChildProcess(const Path& program);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { stop(); }

  /// Sends a question and does not wait. The next `ask` takes its answer, and drops it.
  void tell(const Strings& question);
  /// Throws if the child dies, outlasts `limit` or the wait is interrupted. It is then of no use.
  Strings ask(const Strings& question, std::chrono::milliseconds limit);

 private:
  /// Kills the child and returns its status as waitpid(2) gives it, if that can be had.
  std::optional<int> stop();

  Path program_;
  pid_t id_ = -1;
  int unread_answers_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace opforge::internal
