#include "support/fields.hpp"

#include <bit>
#include <cstdint>
#include <cstring>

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

}  // namespace opforge::internal
