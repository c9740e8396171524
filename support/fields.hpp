#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace opforge::internal {

/// A list of byte strings as one: each is its length (8 bytes, little-endian), then its bytes.
/// Stored formats and cache keys are built on this encoding, so it never changes.
std::string pack_fields(const Strings& fields);

/// The inverse of `pack_fields`; nothing if `bytes` is not such a list.
std::optional<Strings> unpack_fields(std::string_view bytes);

/// The same for bytes that must be a list of `least` fields or more. Throws if they are not.
Strings expect_fields(std::string_view bytes, std::size_t least);

/// The fields are each key and then its value.
std::string pack_pairs(const std::map<std::string, std::string>& pairs);
std::map<std::string, std::string> unpack_pairs(std::string_view bytes);

}  // namespace opforge::internal
