#pragma once

#include <cstdint>
#include <map>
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
  bool is_respelled = false;
};

struct Directive {
  /// From the `#` to the end of the last token.
  Span span;
  /// `include`, `pragma`, ...
  std::string name;
  /// The header that it includes, or else its first word.
  std::string subject;
  /// It is a condition that cannot be worked out, as when it calls a macro of a missing header.
  bool broken = false;
};

struct SourceFile {
  std::string name;
  std::string_view text;
  /// Those in every branch.
  std::vector<Directive> directives;
  /// Where it names one of the `host_macros`.
  std::vector<Span> host_macros;
};

/// A user's files as NVRTC's preprocessor would give them, had every missing header been empty.
struct TokenStream {
  std::vector<SourceFile> files;
  std::vector<Token> tokens;
  /// The pragmas that come before a token, as `_Pragma("...")`, by that token's index.
  std::map<std::size_t, std::string> pragmas;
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

/// What conditions may test, and is defined by nvcc or by a header that is not read. CUDA's own
/// headers must not see these, so in a slice they go by other names.
std::map<std::string, std::string> host_macros(const Inspection& inspection);

inline constexpr std::size_t most_tokens = std::size_t{1} << 22;
inline constexpr std::size_t most_tokens_of_a_macro = std::size_t{1} << 19;

/// Throws for an include cycle, and past those limits. The result points into `inspection`.
TokenStream preprocess(const Inspection& inspection);

}  // namespace opforge::internal
