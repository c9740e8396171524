#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "builder/generate/inspection.hpp"

namespace opforge::internal {

/// Bytes of a file.
struct Span {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  auto operator<=>(const Span&) const = default;
};

/// A token after macros are expanded.
struct Token {
  enum class Kind : std::uint8_t { identifier, keyword, literal, punctuation };

  std::string_view text;
  Kind kind = Kind::punctuation;
  std::uint32_t file = 0;
  /// Where it is written; or else the whole use of the outermost macro that it came from.
  Span span;
  std::uint32_t line = 0;
  /// NVRTC would not get this text from the file, so the slice has it written out.
  bool is_respelled = false;
  /// It is part of a default argument that only the host can work out.
  bool is_for_host = false;
};

struct Directive {
  /// From the `#` to the end of the last token.
  Span span;
  /// `include`, `pragma`, ...
  std::string name;
  /// The header that it includes, or else its first word.
  std::string subject;
  /// Of a condition: how it fell, each time that it was read.
  bool was_true = false;
  bool was_false = false;
  /// NVRTC has other macros than this condition needs, so the slice has its outcome in its place.
  bool is_pinned = false;

  /// This condition with a constant for its test.
  [[nodiscard]] std::string decided(bool outcome) const {
    return std::string(name.starts_with("el") ? "#elif " : "#if ") + (outcome ? "1" : "0");
  }
};

/// A condition that nvcc may decide otherwise, since a header that was not read may define a macro.
struct Doubt {
  std::string macro;
  /// The macro, where it may come from, and what the user can do.
  std::string cause;
  /// The condition needs the macro's value, and not just whether it is defined.
  bool of_value = false;
  std::uint32_t file = 0;
  std::size_t directive = 0;
  std::uint32_t line = 0;
};

struct SourceFile {
  std::string name;
  std::string_view text;
  /// Those in every branch.
  std::vector<Directive> directives;
};

/// An `#include` of a header that was not found, and that may hold anything.
struct Gap {
  std::string header;
  /// The token that follows it.
  std::size_t token = 0;
  std::uint32_t file = 0;
  std::uint32_t line = 0;
};

/// A user's files after the preprocessor. Other headers give their known macros, and no tokens.
struct TokenStream {
  std::vector<SourceFile> files;
  std::vector<Token> tokens;
  /// The pragmas that come before a token, as `_Pragma("...")`, by that token's index.
  std::map<std::size_t, std::string> pragmas;
  /// The headers other than the user's that a branch which was taken includes.
  std::set<std::string> included;
  std::vector<Gap> gaps;
  std::vector<Doubt> doubts;
  /// A branch that was not taken has a kernel.
  bool skips_kernel = false;
  /// Holds the tokens' texts.
  std::unordered_set<std::string> spellings;

  /// Empty past either end.
  [[nodiscard]] std::string_view text(std::size_t index) const {
    return index < tokens.size() ? tokens[index].text : std::string_view();
  }
  [[nodiscard]] bool is_identifier(std::size_t index) const {
    return index < tokens.size() && tokens[index].kind == Token::Kind::identifier;
  }
  /// Throws an error at a token, in the form of NVRTC's.
  [[noreturn]] void refuse(std::size_t index, std::string_view cause) const;
};

inline constexpr std::size_t most_tokens = std::size_t{1} << 22;
inline constexpr std::size_t most_tokens_of_a_macro = std::size_t{1} << 19;

/// Throws for an include cycle, and past those limits. The result points into `inspection`.
/// Other headers are read only from `folders`, for their macros.
TokenStream preprocess(const Inspection& inspection, const Paths& folders);

}  // namespace opforge::internal
