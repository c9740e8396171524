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
#include "support/safe_io.hpp"
#include "support/stopwatch.hpp"
#include "support/waiting.hpp"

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
  // Ctrl-C reaches the whole process group, and what it means is the caller's to decide.
  sigset_t blocked{};
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::string name = program.native();
  const std::array<char*, 2> arguments = {name.data(), nullptr};
  pid_t id = -1;
  const int error =
      posix_spawn(&id, name.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail_io("start", name, error);
  }
  return id;
}

std::string ending_of(std::optional<int> status) {
  if (!status) {
    return "ended without an answer";
  }
  return WIFSIGNALED(*status) ? formatted("was ended by signal {}", WTERMSIG(*status))
                              : formatted("exited with status {}", WEXITSTATUS(*status));
}

bool is_crash(int status) {
  return WIFSIGNALED(status) && (WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGABRT);
}

}  // namespace

bool Channel::send(const Strings& message) const {
  const std::string frame = pack_fields({pack_fields(message)});
  for (std::string_view rest = frame; !rest.empty();) {
    const auto count =
        ::send(socket_.descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      rest.remove_prefix(count);
    } else if (errno == EAGAIN) {
      check_interruption();
      pollfd request{.fd = socket_.descriptor(), .events = POLLOUT, .revents = 0};
      ::poll(&request, 1, wait_slice.count());
    } else {
      return false;
    }
  }
  return true;
}

bool Channel::wait(std::chrono::milliseconds limit) const {
  // Counting slices, not reading a clock: time spent suspended (Ctrl-Z) is not held against anyone.
  pollfd request{.fd = socket_.descriptor(), .events = POLLIN, .revents = 0};
  while (limit.count() > 0) {
    check_interruption();
    const Stopwatch watch;
    if (::poll(&request, 1, wait_slice.count()) > 0) {
      return true;
    }
    limit -= std::min(wait_slice, std::chrono::ceil<std::chrono::milliseconds>(watch.elapsed()));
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
  channel_.emplace(File(above_standard_streams(sockets[0]), program));
  const File theirs(above_standard_streams(sockets[1]), program);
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
  const std::optional<int> status = stop();
  const std::string message = formatted("{} {}", program_.filename().native(), ending_of(status));
  if (status && is_crash(*status)) {
    throw Crash(message);
  }
  throw Error(ErrorCode::io, message);
}

std::optional<int> ChildProcess::stop() {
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
  return reaped > 0 ? std::optional(status) : std::nullopt;
}

}  // namespace opforge::internal
