#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace opforge::internal {

/// A BLAKE2b-256 hash.
struct Digest {
  std::array<unsigned char, 32> bytes{};

  static Digest of(std::string_view data);
  /// The hash of a list. Moving a boundary between two fields changes it.
  static Digest of_fields(const Strings& fields);
  static std::optional<Digest> from_hex(std::string_view hex);

  [[nodiscard]] std::string hex() const;
  auto operator<=>(const Digest&) const = default;
};

std::string to_hex(std::string_view bytes);

inline constexpr std::size_t hmac_size = 32;

/// HMAC-SHA-256 of the parts, one after another.
std::string hmac(std::string_view secret, std::initializer_list<std::string_view> parts);
bool are_equal_in_fixed_time(std::string_view first, std::string_view second);

/// Lower-case hex digits that no other process or machine will pick.
std::string random_name();

}  // namespace opforge::internal
