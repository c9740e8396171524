#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "cache/blob.hpp"
#include "support/format.hpp"
#include "support/json.hpp"

// The result of one tuning. It is stored as the payload of a blob, under the same key in the cache,
// on the remote, in records and in bundles; `Space::identity` has that key.
//
// Format 1 is three fields (see `pack_fields`): the format's version, the winner's number, and the
// JSON object that `opforge tuned --json` prints. Readers ignore further fields and unknown keys.

namespace opforge::internal {

inline constexpr const char* tuning_kind = "tuning";

struct TriedCandidate {
  enum class Outcome : std::uint8_t { timed, wrong, skipped };

  /// As a Space numbers it.
  std::size_t number = 0;
  /// Each axis's name and value.
  std::vector<std::pair<std::string, std::string>> choice;
  Outcome outcome = Outcome::skipped;
  /// Why it was not timed.
  std::string reason;
  double microseconds = 0;
  int samples = 0;
  int registers = 0;
  int spill_bytes = 0;
};

struct Tuning {
  std::string op;
  /// With the axes in braces.
  std::string kernel;
  std::string gpu;
  std::vector<std::pair<std::string, std::int64_t>> key;
  /// When it ended, in UTC, and how long it took.
  std::string time;
  double seconds = 0;
  /// The winner, the others that were timed, and then the rest.
  std::vector<TriedCandidate> candidates;
  /// How many the time did not suffice for.
  std::size_t untried = 0;

  [[nodiscard]] Json json() const;
  [[nodiscard]] std::string encode() const;
  /// Both throw unless the bytes are of a format that this release reads.
  static Tuning decode(std::string_view bytes);
  static std::size_t winner_in(std::string_view bytes);
};

/// For an encoded Tuning.
Blob tuning_blob(const std::string& bytes);

/// `Tile=32 Rows=8`.
template <typename Value>
std::string assignments_text(const std::vector<std::pair<std::string, Value>>& pairs) {
  std::string text;
  for (const auto& [name, value] : pairs) {
    text += formatted("{}{}={}", text.empty() ? "" : " ", name, value);
  }
  return text;
}

}  // namespace opforge::internal
