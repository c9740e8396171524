#include "builder/extension/kernel_bodies.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "support/text.hpp"

namespace opforge::internal {

namespace {

/// Cuts C++ into words, literals, whole directives and single signs.
class Pieces {
 public:
  explicit Pieces(std::string_view text) : text_(text) {}

  /// Empty at the end.
  std::string_view next() {
    skip_blanks();
    const std::size_t begin = at_;
    if (peek() == '#') {
      while (at_ < text_.size() && peek() != '\n') {
        if (!skip_comment() && !skip_splice()) {
          skip_piece();
        }
      }
    } else if (at_ < text_.size()) {
      skip_piece();
    }
    return text_.substr(begin, at_ - begin);
  }

 private:
  [[nodiscard]] char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }
  [[nodiscard]] bool sees(std::string_view start) const {
    return text_.substr(at_).starts_with(start);
  }
  void go_past(std::string_view end) {
    const std::size_t found = text_.find(end, at_);
    at_ = found == std::string_view::npos ? text_.size() : found + end.size();
  }

  bool skip_splice() {
    const bool is_splice = sees("\\\n") || sees("\\\r\n");
    if (is_splice) {
      go_past("\n");
    }
    return is_splice;
  }

  bool skip_comment() {
    if (sees("/*")) {
      at_ += 2;
      go_past("*/");
      return true;
    }
    if (!sees("//")) {
      return false;
    }
    while (at_ < text_.size() && peek() != '\n') {
      at_ += skip_splice() ? 0 : 1;
    }
    return true;
  }

  void skip_blanks() {
    while (at_ < text_.size()) {
      if (whitespace.find(peek()) != std::string_view::npos) {
        ++at_;
      } else if (!skip_comment() && !skip_splice()) {
        return;
      }
    }
  }

  void skip_piece() {
    const std::size_t begin = at_;
    const char first = text_[at_++];
    if (first == '"' || first == '\'') {
      while (at_ < text_.size() && peek() != first && peek() != '\n') {
        at_ += skip_splice() ? 0 : 1 + static_cast<int>(peek() == '\\');
      }
      at_ = std::min(at_ + static_cast<int>(peek() == first), text_.size());
    } else if (is_identifier_character(first)) {
      const bool is_number = first >= '0' && first <= '9';
      while (is_identifier_character(peek()) || (is_number && peek() == '\'')) {
        ++at_;
      }
      if (peek() == '"' && text_[at_ - 1] == 'R' && at_ - begin <= 3) {
        const std::size_t mark = ++at_;
        go_past("(");
        go_past(")" + std::string(text_.substr(mark, at_ - mark - 1)) + "\"");
      }
    }
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

/// Reads the rest of a declaration. The brace that opens its body, if it plainly has one.
std::optional<std::string_view> opening_brace(Pieces& pieces) {
  int depth = 0;
  std::string_view last;
  for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
    if (depth == 0 && (piece == "{" || piece == ";")) {
      return piece == "{" && (last == ")" || last == "noexcept") ? std::optional(piece)
                                                                 : std::nullopt;
    }
    depth += static_cast<int>(piece == "(") - static_cast<int>(piece == ")");
    last = piece.starts_with('#') ? last : piece;
  }
  return std::nullopt;
}

/// Reads a body. What stays of it, ending with its brace; nothing if all of it must stay.
std::vector<std::string_view> remains_of_body(Pieces& pieces) {
  std::vector<std::string_view> remains;
  std::vector<int> depth_at_condition;
  int depth = 1;
  for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
    if (!piece.starts_with('#')) {
      depth += static_cast<int>(piece == "{") - static_cast<int>(piece == "}");
      if (depth > 0) {
        continue;
      }
      remains.push_back(piece);
      return depth_at_condition.empty() ? remains : std::vector<std::string_view>();
    }
    const std::string_view word = Pieces(piece.substr(1)).next();
    if (word.starts_with("if")) {
      depth_at_condition.push_back(depth);
    } else if (word.starts_with("el") || word == "endif") {
      if (depth_at_condition.empty() || depth_at_condition.back() != depth) {
        return {};
      }
      depth_at_condition.resize(depth_at_condition.size() - static_cast<int>(word == "endif"));
    } else if (word != "define" && word != "undef") {
      continue;
    }
    remains.push_back(piece);
  }
  return {};
}

}  // namespace

std::string without_kernel_bodies(std::string_view text) {
  constexpr std::string_view mark = "__global__";
  if (text.find(mark) == std::string_view::npos) {
    return std::string(text);
  }
  std::string result;
  const char* copied = text.begin();
  Pieces pieces(text);
  for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
    const auto open = piece == mark ? opening_brace(pieces) : std::nullopt;
    if (!open) {
      continue;
    }
    result.append(copied, open->end());
    copied = open->end();
    for (const std::string_view kept : remains_of_body(pieces)) {
      result.append(std::count(copied, kept.begin(), '\n'), '\n').append(kept);
      copied = kept.end();
    }
  }
  return result.append(copied, text.end());
}

}  // namespace opforge::internal
