#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/remote/address.hpp"
#include "support/text.hpp"

struct redisReply;  // NOLINT(readability-identifier-naming)

namespace opforge::internal {

/// The answer to one command. If the server refused that, reading it throws; one that nobody reads
/// may fail unnoticed.
class Reply {
 public:
  explicit Reply(const redisReply& reply);

  [[nodiscard]] bool is_error() const { return is_error_; }
  void check() const;
  /// Nothing for nil.
  [[nodiscard]] const std::optional<std::string>& text() const;
  /// Of an integer, or of text that is one; else 0.
  [[nodiscard]] std::int64_t number() const;
  /// None for nil.
  [[nodiscard]] const std::vector<Reply>& items() const;
  [[nodiscard]] const Reply& operator[](std::size_t index) const;

 private:
  bool is_error_;
  std::optional<std::string> text_;
  std::vector<Reply> items_;
};

using Commands = std::vector<Strings>;

/// Sends the commands on a connection of their own, and returns a reply for each. So nothing
/// crosses a fork, a restart of the server goes unnoticed, and idle nodes use none of its clients.
///
/// It may take `timeout`, and longer only while bytes flow at a fair rate. A refused password or
/// database throws `invalid_argument`, and any other failure `io`.
std::vector<Reply> ask_redis(const RedisAddress& address, const Commands& commands,
                             std::chrono::milliseconds timeout);

}  // namespace opforge::internal
