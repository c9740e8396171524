#include "builder/sources/include_scanner.hpp"

#include <algorithm>
#include <string>

#include "support/text.hpp"

namespace opforge::internal {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  IncludeScan run() {
    bool line_start = true;
    for (skip_blanks(); !rest_.empty(); skip_blanks()) {
      const char next = rest_[0];
      if (is_identifier_character(next)) {
        scan_word();
      } else if (rest_.starts_with("//")) {
        skip_to_end_of_line();
      } else if (next == '"' || next == '\'') {
        skip_literal(next);
      } else if (is_wide(next)) {
        const std::size_t size = std::ranges::find_if_not(rest_, is_wide) - rest_.begin();
        scan_.wide_letters.push_back(rest_.substr(0, size));
        advance(size);
      } else {
        advance(1);
        if (next == '#' && line_start) {
          scan_directive();
        }
      }
      line_start = next == '\n';
    }
    return std::move(scan_);
  }

 private:
  static bool is_wide(unsigned char byte) { return byte >= 0x80; }

  void advance(std::size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  void skip_past(std::string_view end) {
    const auto at = rest_.find(end);
    advance(at == std::string_view::npos ? rest_.size() : at + end.size());
  }

  /// Skips all that the preprocessor takes for a space within a line.
  void skip_blanks() {
    while (!rest_.empty()) {
      if (rest_[0] != '\n' && whitespace.find(rest_[0]) != std::string_view::npos) {
        advance(1);
      } else if (rest_.starts_with("\\\n")) {
        advance(2);
      } else if (rest_.starts_with("/*")) {
        advance(2);
        skip_past("*/");
      } else {
        return;
      }
    }
  }

  void skip_to_end_of_line() {
    while (!rest_.empty() && rest_[0] != '\n') {
      advance(rest_.starts_with("\\\n") ? 2 : 1);
    }
  }

  /// A lone quote, such as an apostrophe under `#if 0`, reaches only to the end of its line.
  void skip_literal(char quote) {
    advance(1);
    while (!rest_.empty() && rest_[0] != '\n') {
      const char next = rest_[0];
      advance(next == '\\' ? 2 : 1);
      if (next == quote) {
        return;
      }
    }
  }

  /// What is left of a directive, as one line with no comment.
  [[nodiscard]] std::string rest_of_directive() const {
    Scanner ahead(rest_);
    std::string line;
    for (ahead.skip_blanks();
         !ahead.rest_.empty() && ahead.rest_[0] != '\n' && !ahead.rest_.starts_with("//");) {
      const std::string_view before = ahead.rest_;
      if (before[0] == '"') {
        ahead.skip_literal('"');
      } else {
        ahead.advance(1);
      }
      line.append(before.begin(), ahead.rest_.begin());
      const std::size_t left = ahead.rest_.size();
      ahead.skip_blanks();
      line += ahead.rest_.size() < left ? " " : "";
    }
    return line;
  }

  /// An identifier, or a number with its digit separators.
  std::string_view take_word() {
    const bool number = !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9';
    std::size_t size = 0;
    while (size < rest_.size() &&
           (is_identifier_character(rest_[size]) || (number && rest_[size] == '\''))) {
      ++size;
    }
    const auto word = rest_.substr(0, size);
    advance(size);
    return word;
  }

  void scan_word() {
    const auto word = take_word();
    if (word == "__has_include") {
      skip_blanks();
      advance(rest_.starts_with('(') ? 1 : 0);
      scan_.computed |= !take_name(HeaderName::Use::tested);
    } else if (rest_.starts_with('"') &&
               (word == "R" || word == "LR" || word == "uR" || word == "UR" || word == "u8R")) {
      constexpr std::size_t longest_delimiter = 16;
      const auto open = rest_.substr(0, longest_delimiter + 2).find('(');
      if (open != std::string_view::npos) {
        skip_past(")" + std::string(rest_.substr(1, open - 1)) + "\"");
      }
    }
  }

  void scan_directive() {
    skip_blanks();
    const auto directive = take_word();
    if (directive == "include" && take_name(HeaderName::Use::included)) {
      return;
    }
    if (directive == "include" || directive == "include_next") {
      if (directive == "include") {
        scan_.computed_names.push_back(rest_of_directive());
      }
      take_word();
      skip_blanks();
      if (directive == "include_next" || rest_.starts_with('(')) {
        scan_.names.push_back({HeaderName::Use::unfollowed, directive, false});
      } else {
        scan_.computed = true;
      }
    } else if (directive == "define") {
      scan_.definitions.push_back(rest_of_directive());
      skip_blanks();
      take_word();
      take_name(HeaderName::Use::defined);
    }
  }

  bool take_name(HeaderName::Use use) {
    skip_blanks();
    const bool quoted = rest_.starts_with('"');
    if (!quoted && !rest_.starts_with('<')) {
      return false;
    }
    constexpr std::size_t longest_name = 4096;
    const auto end = rest_.substr(0, longest_name).find_first_of(quoted ? "\"\n" : ">\n", 1);
    if (end == std::string_view::npos || rest_[end] == '\n' || rest_[end - 1] == '\\') {
      return false;
    }
    scan_.names.push_back({use, rest_.substr(1, end - 1), quoted});
    advance(end + 1);
    return true;
  }

  std::string_view rest_;
  IncludeScan scan_;
};

}  // namespace

IncludeScan scan_includes(std::string_view text) {
  return Scanner(text).run();
}

}  // namespace opforge::internal
