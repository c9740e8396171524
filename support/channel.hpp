#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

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
  /// Throws if the child dies or outlasts `limit`, after which it is of no further use.
  Strings ask(const Strings& question, std::chrono::milliseconds limit);

 private:
  /// Kills the child and says how it ended.
  std::string stop();

  Path program_;
  pid_t id_ = -1;
  int unread_answers_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace opforge::internal
