#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opforge::internal {

using Strings = std::vector<std::string>;

inline constexpr std::string_view whitespace = " \t\r\n\f\v";

std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text, std::string_view characters = whitespace);

/// The non-empty pieces of `text` between any of the `separators`.
Strings split(std::string_view text, std::string_view separators);
std::string join(const Strings& pieces, std::string_view separator);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Whether `word` is in `words`, where each stands between spaces.
bool is_among(std::string_view word, std::string_view words);
bool is_identifier_character(char character);
bool is_identifier(std::string_view text);

/// The whole of `text` as a decimal integer.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// The decimal integer that follows the first `marker` in `text`, blanks aside.
std::optional<std::int64_t> integer_after(std::string_view text, std::string_view marker);

/// A byte count as people write it: `4096`, `500M`, `1.5 GB` (powers of 1000), `2 GiB` (of 1024).
std::optional<std::uint64_t> parse_size(std::string_view text);
std::string format_size(std::uint64_t bytes);

/// Seconds, or a number with `ms`, `s`, `m`, `h` or `d`. From a millisecond to ten years.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

/// In UTC, as ISO 8601 writes it. The time is in seconds since 1970.
std::string format_time(std::int64_t seconds);

/// Users' text made fit for an error message: quoted, shortened, control characters escaped.
std::string quote(std::string_view text);

}  // namespace opforge::internal
