#pragma once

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

}  // namespace opforge::internal
