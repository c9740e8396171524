#include "support/fields.hpp"

#include <bit>
#include <cstdint>
#include <cstring>

#include "opforge/error.hpp"

namespace opforge::internal {

static_assert(std::endian::native == std::endian::little);

std::string pack_fields(const Strings& fields) {
  std::string bytes;
  for (const auto& field : fields) {
    const std::uint64_t size = field.size();
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(field);
  }
  return bytes;
}

std::optional<Strings> unpack_fields(std::string_view bytes) {
  Strings fields;
  while (!bytes.empty()) {
    std::uint64_t size = 0;
    if (bytes.size() < sizeof size) {
      return std::nullopt;
    }
    std::memcpy(&size, bytes.data(), sizeof size);
    bytes.remove_prefix(sizeof size);
    if (bytes.size() < size) {
      return std::nullopt;
    }
    fields.emplace_back(bytes.substr(0, size));
    bytes.remove_prefix(size);
  }
  return fields;
}

Strings expect_fields(std::string_view bytes, std::size_t least) {
  auto fields = unpack_fields(bytes);
  if (!fields || fields->size() < least) {
    throw Error(ErrorCode::io, "the data is malformed");
  }
  return std::move(*fields);
}

std::string pack_pairs(const std::map<std::string, std::string>& pairs) {
  Strings fields;
  for (const auto& [key, value] : pairs) {
    fields.push_back(key);
    fields.push_back(value);
  }
  return pack_fields(fields);
}

std::map<std::string, std::string> unpack_pairs(std::string_view bytes) {
  Strings fields = expect_fields(bytes, 0);
  std::map<std::string, std::string> pairs;
  for (std::size_t at = 0; at + 1 < fields.size(); at += 2) {
    pairs.emplace(std::move(fields[at]), std::move(fields[at + 1]));
  }
  return pairs;
}

}  // namespace opforge::internal
