#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/hash.hpp"

// A blob is one file that describes itself, so that an index can be rebuilt from blobs alone.
// Format 1, with little-endian integers:
//
//   offset  size
//        0     8  "OPFGBLOB"
//        8     4  format version
//       12     4  size of the labels
//       16    32  BLAKE2b-256 of everything after it
//       48    32  key
//       80        labels, as `pack_fields` writes them; readers ignore any after the fifth
//                 payload, to the end of the file

namespace opforge::internal {

/// What an entry is, for people and for the index. The store gives them no meaning.
struct Labels {
  std::string kind;
  std::string name;
  std::string variant;
  std::string target;
  std::string provenance;
};

struct Blob {
  Labels labels;
  std::string payload;
  /// Another machine made it. Only the index keeps this, as a count.
  bool is_copy = false;
};

inline constexpr std::uint64_t largest_blob = std::uint64_t{1} << 30;

/// This much of a blob's start always holds its labels.
inline constexpr std::size_t blob_head_size = 8192;

std::string encode_blob(const Digest& key, const Blob& blob);

/// Nothing unless `bytes` is a whole, unaltered blob for `key`.
std::optional<Blob> decode_blob(const Digest& key, std::string bytes);

/// The labels in the start of a blob, with no check of the rest.
std::optional<Labels> decode_labels(const Digest& key, std::string_view head);

}  // namespace opforge::internal
