#include "support/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <map>

#include "support/format.hpp"

namespace opforge::internal {

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& character : lower) {
    if (character >= 'A' && character <= 'Z') {
      character = static_cast<char>(character - 'A' + 'a');
    }
  }
  return lower;
}

std::string_view trim(std::string_view text, std::string_view characters) {
  const auto first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) {
    return {};
  }
  return text.substr(first, text.find_last_not_of(characters) - first + 1);
}

Strings split(std::string_view text, std::string_view separators) {
  Strings pieces;
  auto start = text.find_first_not_of(separators);
  while (start != std::string_view::npos) {
    const auto end = text.find_first_of(separators, start);
    pieces.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string join(const Strings& pieces, std::string_view separator) {
  std::string joined;
  for (const auto& piece : pieces) {
    if (&piece != pieces.data()) {
      joined += separator;
    }
    joined += piece;
  }
  return joined;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

bool is_among(std::string_view word, std::string_view words) {
  for (auto at = words.find(word); !word.empty() && at != std::string_view::npos;
       at = words.find(word, at + 1)) {
    if (at > 0 && words[at - 1] == ' ' && words.substr(at + word.size()).starts_with(' ')) {
      return true;
    }
  }
  return false;
}

bool is_identifier_character(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         (character >= '0' && character <= '9') || character == '_';
}

bool is_identifier(std::string_view text) {
  return !text.empty() && (text[0] < '0' || text[0] > '9') &&
         std::ranges::all_of(text, is_identifier_character);
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    return std::nullopt;
  }
  return value;
}

std::optional<std::int64_t> integer_after(std::string_view text, std::string_view marker) {
  const auto at = text.find(marker);
  if (at == std::string_view::npos) {
    return std::nullopt;
  }
  const auto rest = trim(text.substr(at + marker.size()), " \t");
  return parse_integer(rest.substr(0, rest.find_first_not_of("0123456789")));
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const std::string lower = to_lower(trim(text, " \t\r\n\"'"));
  const std::string_view digits =
      std::string_view(lower).substr(0, lower.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) {
    return std::nullopt;
  }
  auto unit = trim(std::string_view(lower).substr(digits.size()));
  if (unit.ends_with('b')) {
    unit.remove_suffix(1);
  }
  if (!unit.empty()) {
    const auto power = std::string_view("kmgt").find(unit[0]);
    const bool binary = unit.substr(1) == "i";
    if (power == std::string_view::npos || (unit.size() > 1 && !binary)) {
      return std::nullopt;
    }
    number *= std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
  }
  if (number >= 0x1p63) {
    return std::nullopt;
  }
  return std::llround(number);
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  while (value >= 1024 && unit + 1 < units.size()) {
    value /= 1024;
    ++unit;
  }
  return formatted("{:.{}f} {}", value, unit == 0 ? 0 : 2, units[unit]);
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const std::map<std::string_view, double> units = {{"", 1e3},  {"ms", 1},    {"s", 1e3},
                                                    {"m", 6e4}, {"h", 3.6e6}, {"d", 8.64e7}};
  text = trim(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  const auto unit = units.find(to_lower(trim({rest, text.end()})));
  number *= error != std::errc() || unit == units.end() ? 0 : unit->second;
  if (number >= 1 && number <= 3650 * units.at("d")) {
    return std::chrono::milliseconds(std::llround(number));
  }
  return std::nullopt;
}

std::string format_time(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm parts{};
  std::array<char, 32> text{};
  if (::gmtime_r(&time, &parts) != nullptr) {
    std::strftime(text.data(), text.size(), "%FT%TZ", &parts);
  }
  return text.data();
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string quoted = "'";
  for (const char character : text.substr(0, longest)) {
    const auto byte = static_cast<unsigned char>(character);
    quoted += byte < ' ' || byte == 0x7f ? formatted("\\x{:02x}", byte) : std::string(1, character);
  }
  return quoted + (text.size() > longest ? "...'" : "'");
}

}  // namespace opforge::internal
