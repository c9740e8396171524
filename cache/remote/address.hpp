#pragma once

#include <string>
#include <string_view>

namespace opforge::internal {

struct RedisAddress {
  std::string host;
  int port = 6379;
  int database = 0;
  std::string user;
  std::string password;

  /// From `redis://[[user]:password@]host[:port][/database]`. An error repeats no part of the URL,
  /// since a password may be anywhere in one that is malformed.
  static RedisAddress parse(std::string_view url);

  /// The URL without the user and the password.
  [[nodiscard]] std::string text() const;
};

}  // namespace opforge::internal
