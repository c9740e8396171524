#include "cache/remote/address.hpp"

#include <algorithm>
#include <charconv>

#include "support/error.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

constexpr auto npos = std::string_view::npos;

[[noreturn]] void refuse(std::string_view cause) {
  fail(ErrorCode::invalid_argument,
       "{}. Write it like redis://:password@host:6379/0, of which only the host is needed", cause);
}

/// A `%` that two hex digits do not follow stands for itself.
std::string unescaped(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    plain += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return plain;
}

/// Takes off the end of `text`, from `start` on, and reads what follows its first character.
int take_number(std::string_view& text, std::size_t start, int least, const char* name) {
  const auto number = parse_integer(text.substr(start + 1)).value_or(-1);
  if (number < least || number > 65535) {
    refuse(formatted("its {} is not a number from {} to 65535", name, least));
  }
  text = text.substr(0, start);
  return static_cast<int>(number);
}

}  // namespace

RedisAddress RedisAddress::parse(std::string_view url) {
  url = trim(url);
  const auto scheme_end = url.find("://");
  const std::string scheme = scheme_end == npos ? "" : to_lower(url.substr(0, scheme_end));
  if (scheme == "rediss" || scheme == "valkeys") {
    refuse("it asks for TLS, which opforge leaves to a tunnel");
  }
  if (scheme != "redis" && scheme != "valkey") {
    refuse("it does not begin with redis://");
  }
  url.remove_prefix(scheme_end + 3);

  RedisAddress address;
  if (const auto at = url.rfind('@'); at != npos) {
    const auto colon = url.substr(0, at).find(':');
    const auto password = colon == npos ? 0 : colon + 1;
    address.user = unescaped(url.substr(0, colon == npos ? 0 : colon));
    address.password = unescaped(url.substr(password, at - password));
    url.remove_prefix(at + 1);
  }
  url.remove_suffix(url.ends_with('/') ? 1 : 0);
  if (const auto slash = url.find('/'); slash != npos) {
    address.database = take_number(url, slash, 0, "database");
  }
  if (const auto colon = url.rfind(':'); colon != npos && !url.ends_with(']')) {
    address.port = take_number(url, colon, 1, "port");
  }
  const bool in_brackets = url.starts_with('[') && url.ends_with(']');
  address.host = in_brackets ? url.substr(1, url.size() - 2) : url;
  const auto belongs = [&](char each) {
    return is_identifier_character(each) || each == '.' || each == '-' ||
           (in_brackets && (each == ':' || each == '%'));
  };
  if (address.host.empty() || address.host.size() > 255 ||
      !std::ranges::all_of(address.host, belongs)) {
    refuse("its host is missing or malformed");
  }
  return address;
}

std::string RedisAddress::text() const {
  return formatted("redis://{}:{}{}", host.find(':') == npos ? host : "[" + host + "]", port,
                   database == 0 ? "" : formatted("/{}", database));
}

}  // namespace opforge::internal
