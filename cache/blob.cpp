#include "cache/blob.hpp"

#include <array>
#include <cstddef>
#include <cstring>

#include "support/fields.hpp"

namespace opforge::internal {
namespace {

struct Header {
  std::array<char, 8> magic = {'O', 'P', 'F', 'G', 'B', 'L', 'O', 'B'};
  std::uint32_t version = 1;
  std::uint32_t labels_size = 0;
  Digest checksum;
  Digest key;
};
static_assert(sizeof(Header) == 80);

Digest checksum_of(std::string_view bytes) {
  return Digest::of(bytes.substr(offsetof(Header, key)));
}

std::optional<Header> header_of(const Digest& key, std::string_view bytes) {
  const Header expected;
  Header header;
  if (bytes.size() < sizeof header) {
    return std::nullopt;
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.magic != expected.magic || header.version != expected.version || header.key != key ||
      header.labels_size > bytes.size() - sizeof header) {
    return std::nullopt;
  }
  return header;
}

}  // namespace

std::string encode_blob(const Digest& key, const Blob& blob) {
  const auto& [kind, name, variant, target, provenance] = blob.labels;
  Strings fields = {kind, name, variant, target, provenance};
  for (auto& field : fields) {
    field = field.substr(0, blob_head_size / 8);
  }
  const std::string labels = pack_fields(fields);
  const Header header{.labels_size = static_cast<std::uint32_t>(labels.size()), .key = key};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes.append(labels).append(blob.payload);
  const Digest checksum = checksum_of(bytes);
  std::memcpy(bytes.data() + offsetof(Header, checksum), &checksum, sizeof checksum);
  return bytes;
}

std::optional<Blob> decode_blob(const Digest& key, std::string bytes) {
  const auto header = header_of(key, bytes);
  auto labels = decode_labels(key, bytes);
  if (!header || !labels || header->checksum != checksum_of(bytes)) {
    return std::nullopt;
  }
  bytes.erase(0, sizeof(Header) + header->labels_size);
  return Blob{std::move(*labels), std::move(bytes)};
}

std::optional<Labels> decode_labels(const Digest& key, std::string_view head) {
  const auto header = header_of(key, head);
  if (!header) {
    return std::nullopt;
  }
  const auto fields = unpack_fields(head.substr(sizeof(Header), header->labels_size));
  if (!fields || fields->size() < 5) {
    return std::nullopt;
  }
  return Labels{(*fields)[0], (*fields)[1], (*fields)[2], (*fields)[3], (*fields)[4]};
}

}  // namespace opforge::internal
