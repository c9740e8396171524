#include "cache/remote/redis.hpp"

#include <hiredis/hiredis.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <thread>

#include "support/error.hpp"
#include "support/file.hpp"
#include "support/safe_io.hpp"
#include "support/waiting.hpp"

// hiredis does the protocol, and not the socket: its own can raise SIGPIPE, outlives an exec, and
// times each call and not the whole.

namespace opforge::internal {
namespace {

constexpr double slowest_bytes_per_second = 2e6;
constexpr std::uint64_t most_bytes = std::uint64_t{256} << 20;

[[noreturn]] void fail_with_errno(int reason = errno) {
  throw Error(ErrorCode::io, to_lower(std::generic_category().message(reason)));
}

std::string wire_form(const Strings& command) {
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (const auto& word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* bytes = nullptr;
  const auto size =
      redisFormatCommandArgv(&bytes, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) {
    fail_with_errno(ENOMEM);
  }
  const std::unique_ptr<char, void (*)(char*)> owner(bytes, redisFreeCommand);
  return {bytes, static_cast<std::size_t>(size)};
}

using Places = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Places look_up(const RedisAddress& address) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(),
                                       &wanted, &found)) {
    throw Error(ErrorCode::io, to_lower(::gai_strerror(status)));
  }
  return {found, ::freeaddrinfo};
}

/// The resolver cannot be interrupted, so a name is looked up on a thread that can be left behind.
Places places_of(const RedisAddress& address, Wait& wait) {
  if (address.host.find_first_not_of("0123456789.") == std::string::npos) {
    return look_up(address);
  }
  std::packaged_task<Places()> task([address] { return look_up(address); });
  auto places = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return look_up(address);
  }
  return wait.result_of(places);
}

class Connection {
 public:
  Connection(const RedisAddress& address, std::chrono::milliseconds timeout)
      : seconds_(std::chrono::duration<double>(timeout).count()),
        wait_([&address] { return formatted("the remote {} to answer.", address.text()); }) {
    const Places places = places_of(address, wait_);
    const addrinfo* found = places.get();
    int reason = connect_to(*found);
    while (reason != 0 && (found = found->ai_next) != nullptr) {
      reason = connect_to(*found);
    }
    if (reason != 0) {
      fail_with_errno(reason);
    }
    const int yes = 1;
    ::setsockopt(socket_.descriptor(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  }

  std::vector<Reply> ask(const Commands& commands) {
    std::string all;
    for (const Strings& command : commands) {
      all += wire_form(command);
    }
    for (std::string_view rest = all; !rest.empty();) {
      await(POLLOUT);
      rest.remove_prefix(
          moved(::send(socket_.descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL)));
    }
    std::vector<Reply> replies;
    while (replies.size() < commands.size()) {
      void* reply = nullptr;
      if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK) {
        throw Error(ErrorCode::io, "what answers there is not Redis");
      }
      const std::unique_ptr<void, void (*)(void*)> owner(reply, freeReplyObject);
      if (reply != nullptr) {
        replies.emplace_back(*static_cast<const redisReply*>(reply));
      } else {
        receive();
      }
    }
    return replies;
  }

 private:
  /// Returns the errno, or 0.
  int connect_to(const addrinfo& place) {
    socket_ = File(above_standard_streams(
                       ::socket(place.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
                   "");
    if (socket_.descriptor() < 0 ||
        (::connect(socket_.descriptor(), place.ai_addr, place.ai_addrlen) != 0 &&
         errno != EINPROGRESS)) {
      return errno;
    }
    await(POLLOUT);
    int reason = 0;
    socklen_t size = sizeof reason;
    ::getsockopt(socket_.descriptor(), SOL_SOCKET, SO_ERROR, &reason, &size);
    return reason;
  }

  void await(short event) {
    pollfd request{.fd = socket_.descriptor(), .events = event, .revents = 0};
    for (;;) {
      wait_.go_on();
      const double left = seconds_ + bytes_ / slowest_bytes_per_second - watch_.seconds();
      const double slice = std::clamp<double>(1e3 * left, 0, wait_slice.count());
      if (::poll(&request, 1, static_cast<int>(slice)) > 0) {
        return;
      }
      if (left < 1e-3) {
        fail(ErrorCode::io, "it did not answer within {:g} s", seconds_);
      }
    }
  }

  void receive() {
    constexpr std::size_t room = 1 << 16;
    const auto buffer = std::make_unique_for_overwrite<std::array<char, room>>();
    await(POLLIN);
    const auto count = ::recv(socket_.descriptor(), buffer->data(), room, 0);
    if (count == 0) {
      throw Error(ErrorCode::io, "it closed the connection");
    }
    redisReaderFeed(reader_.get(), buffer->data(), moved(count));
  }

  std::size_t moved(ssize_t count) {
    if (count < 0 && errno != EAGAIN && errno != EINTR) {
      fail_with_errno();
    }
    count = std::max<ssize_t>(count, 0);
    bytes_ += count;
    if (bytes_ > most_bytes) {
      fail(ErrorCode::io, "an exchange with it is over {}", format_size(most_bytes));
    }
    return count;
  }

  Stopwatch watch_;
  double seconds_;
  Wait wait_;
  std::uint64_t bytes_ = 0;
  File socket_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_{redisReaderCreate(),
                                                               redisReaderFree};
};

/// The server's own words are not passed on: those for an unknown command repeat its arguments.
void introduce(Connection& connection, const Strings& command, const char* refusal) {
  const Reply reply = connection.ask({command}).front();
  try {
    reply.check();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("max number of clients") != std::string_view::npos) {
      throw Error(ErrorCode::io, "it has too many clients");
    }
    throw Error(ErrorCode::invalid_argument, refusal);
  }
}

}  // namespace

Reply::Reply(const redisReply& reply) : is_error_(reply.type == REDIS_REPLY_ERROR) {
  if (reply.type == REDIS_REPLY_INTEGER) {
    text_ = std::to_string(reply.integer);
  } else if (reply.str != nullptr) {
    text_.emplace(reply.str, reply.len);
  }
  for (std::size_t index = 0; index < reply.elements; ++index) {
    items_.emplace_back(*reply.element[index]);
  }
}

void Reply::check() const {
  if (!is_error_) {
    return;
  }
  const std::string words = text_.value_or("");
  if (words.starts_with("NOAUTH")) {
    throw Error(ErrorCode::invalid_argument, "it asks for a password");
  }
  fail(ErrorCode::io, "it says {}", quote(words));
}

const std::optional<std::string>& Reply::text() const {
  check();
  return text_;
}

std::int64_t Reply::number() const {
  return parse_integer(text().value_or("")).value_or(0);
}

const std::vector<Reply>& Reply::items() const {
  check();
  return items_;
}

const Reply& Reply::operator[](std::size_t index) const {
  if (index >= items().size()) {
    throw Error(ErrorCode::io, "its answer is malformed");
  }
  return items_[index];
}

std::vector<Reply> ask_redis(const RedisAddress& address, const Commands& commands,
                             std::chrono::milliseconds timeout) {
  Connection connection(address, timeout);
  if (!address.password.empty()) {
    introduce(connection,
              address.user.empty() ? Strings{"AUTH", address.password}
                                   : Strings{"AUTH", address.user, address.password},
              address.password.starts_with('$')
                  ? "it refuses the password in OPFORGE_REMOTE, whose $ no shell has expanded"
                  : "it refuses the password");
  }
  if (address.database != 0) {
    introduce(connection, {"SELECT", std::to_string(address.database)},
              "it has no such database, or asks for a password");
  }
  return connection.ask(commands);
}

}  // namespace opforge::internal
