#include "support/channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

bool receive_exactly(int socket, void* destination, std::size_t size) {
  auto* cursor = static_cast<char*>(destination);
  while (size > 0) {
    const auto count = TEMP_FAILURE_RETRY(::recv(socket, cursor, size, MSG_WAITALL));
    if (count <= 0) {
      return false;
    }
    cursor += count;
    size -= count;
  }
  return true;
}

pid_t spawn(const Path& program, int input) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  // The caller's stdout may have to hold JSON and nothing else.
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  std::string name = program.native();
  const std::array<char*, 2> arguments = {name.data(), nullptr};
  pid_t id = -1;
  const int error = posix_spawn(&id, name.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail_io("start", name, error);
  }
  return id;
}

}  // namespace

bool Channel::send(const Strings& message) const {
  const std::string frame = pack_fields({pack_fields(message)});
  for (std::string_view rest = frame; !rest.empty();) {
    const auto count =
        TEMP_FAILURE_RETRY(::send(socket_.descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (count < 0) {
      return false;
    }
    rest.remove_prefix(count);
  }
  return true;
}

bool Channel::wait(std::chrono::milliseconds limit) const {
  // Counting slices, not reading a clock: time spent suspended (Ctrl-Z) is not held against anyone.
  constexpr std::chrono::milliseconds slice(100);
  pollfd request{.fd = socket_.descriptor(), .events = POLLIN, .revents = 0};
  while (limit.count() > 0) {
    const Stopwatch watch;
    if (::poll(&request, 1, slice.count()) > 0) {
      return true;
    }
    limit -= std::min(slice, std::chrono::ceil<std::chrono::milliseconds>(watch.elapsed()));
  }
  return false;
}

std::optional<Strings> Channel::receive() const {
  constexpr std::uint64_t largest_message = std::uint64_t{1} << 31;
  std::uint64_t size = 0;
  if (!receive_exactly(socket_.descriptor(), &size, sizeof size) || size > largest_message) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  if (!receive_exactly(socket_.descriptor(), bytes.data(), size)) {
    return std::nullopt;
  }
  return unpack_fields(bytes);
}

ChildProcess::ChildProcess(const Path& program) : program_(program) {
  std::array<int, 2> sockets{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    fail_io("make a socket for", program.native());
  }
  channel_.emplace(File(sockets[0], program));
  const File theirs(sockets[1], program);
  id_ = spawn(program, theirs.descriptor());
}

void ChildProcess::tell(const Strings& question) {
  unread_answers_ += channel_ && channel_->send(question) ? 1 : 0;
}

Strings ChildProcess::ask(const Strings& question, std::chrono::milliseconds limit) {
  for (bool alive = channel_ && channel_->send(question); alive; --unread_answers_) {
    if (!channel_->wait(limit)) {
      stop();
      fail(ErrorCode::timed_out, "{} was stopped at its time limit of {:g} s",
           program_.filename().native(), std::chrono::duration<double>(limit).count());
    }
    auto answer = channel_->receive();
    if (answer && unread_answers_ == 0) {
      return std::move(*answer);
    }
    alive = answer.has_value();
  }
  fail(ErrorCode::io, "{} {}", program_.filename().native(), stop());
}

std::string ChildProcess::stop() {
  const pid_t id = std::exchange(id_, -1);
  int status = 0;
  pid_t reaped = id < 0 ? -1 : ::waitpid(id, &status, WNOHANG);
  if (reaped == 0) {
    ::kill(id, SIGKILL);
  }
  // A child stuck inside a broken driver cannot be killed, so even this wait has a bound.
  for (const Stopwatch watch; reaped == 0 && watch.seconds() < 2;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    reaped = ::waitpid(id, &status, WNOHANG);
  }
  channel_.reset();
  if (reaped <= 0) {
    return "ended without an answer";
  }
  if (WIFSIGNALED(status)) {
    return formatted("was ended by signal {}", WTERMSIG(status));
  }
  return formatted("exited with status {}", WEXITSTATUS(status));
}

}  // namespace opforge::internal
