#include "builder/inspect/declarations.hpp"

#include <algorithm>
#include <set>

#include "builder/inspect/head.hpp"
#include "builder/inspect/headers.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

std::vector<std::size_t> pair_brackets(const TokenStream& stream) {
  constexpr std::string_view opening = "([{";
  constexpr std::string_view closing = ")]}";
  std::vector<std::size_t> partner(stream.tokens.size(), nowhere);
  std::vector<std::size_t> open;
  for (std::size_t at = 0; at < partner.size(); ++at) {
    const std::string_view text = stream.text(at);
    if (text.size() == 1 && opening.find(text[0]) != std::string_view::npos) {
      open.push_back(at);
      if (open.size() > deepest_nesting) {
        stream.refuse(at, formatted("brackets are nested over {} deep", deepest_nesting));
      }
    } else if (text.size() == 1 && closing.find(text[0]) != std::string_view::npos) {
      if (open.empty()) {
        stream.refuse(at, formatted("this \"{}\" closes nothing", text));
      }
      if (opening.find(stream.text(open.back())[0]) != closing.find(text[0])) {
        break;
      }
      partner[at] = open.back();
      partner[open.back()] = at;
      open.pop_back();
    }
  }
  if (!open.empty()) {
    stream.refuse(open.back(), formatted("this \"{}\" is not closed", stream.text(open.back())));
  }
  return partner;
}

class Splitter {
 public:
  explicit Splitter(const TokenStream& stream)
      : stream_(stream),
        result_{.of_token = std::vector(stream.tokens.size(), nowhere),
                .partner = pair_brackets(stream)} {}

  Declarations run() {
    for (std::size_t at = 1; at < stream_.tokens.size(); ++at) {
      if (is_among(stream_.text(at - 1), " typename class ")) {
        declared_.insert(stream_.text(at));
      }
    }
    split_scope(0, stream_.tokens.size(), "", nowhere);
    return std::move(result_);
  }

 private:
  void split_scope(std::size_t at, std::size_t end, const std::string& scope, std::size_t parent) {
    while (at < end) {
      const std::string_view first = stream_.text(at);
      if (first == ";") {
        ++at;
      } else if (is_among(first, " public private protected ") && stream_.text(at + 1) == ":") {
        at += 2;
      } else if (const std::size_t brace = block_at(at); brace != nowhere) {
        split_scope(brace + 1, result_.partner[brace], scope + namespaces_in(at, brace), nowhere);
        at = result_.partner[brace] + 1;
      } else {
        at = add(at, end, scope, parent);
      }
    }
  }

  /// The opening brace of the namespace or `extern "C"` block that starts here, if one does.
  [[nodiscard]] std::size_t block_at(std::size_t at) const {
    if (stream_.text(at) == "extern") {
      return stream_.text(at + 1).starts_with('"') && stream_.text(at + 2) == "{" ? at + 2
                                                                                  : nowhere;
    }
    if (stream_.text(stream_.text(at) == "inline" ? at + 1 : at) != "namespace") {
      return nowhere;
    }
    while (at < stream_.tokens.size() && !is_among(stream_.text(at), " { = ; ")) {
      ++at;
    }
    return stream_.text(at) == "{" ? at : nowhere;
  }

  std::string namespaces_in(std::size_t at, std::size_t brace) {
    std::string names;
    for (; at < brace; ++at) {
      if (is_among(stream_.text(at), " ( [ ")) {
        at = result_.partner[at];
      } else if (stream_.is_identifier(at) &&
                 is_among(stream_.text(at - 1), " namespace :: inline ] ")) {
        result_.namespaces.push_back(stream_.text(at));
        names += formatted("{}::", stream_.text(at));
      }
    }
    return names;
  }

  /// The end of a macro of a missing header that fills the rest of a line, if one starts here.
  [[nodiscard]] std::size_t after_stray_macro(std::size_t at) const {
    const std::string_view name = stream_.text(at);
    if (!looks_like_macro(name) || declared_.contains(name) || prelude_has_global(name)) {
      return nowhere;
    }
    const std::size_t next = stream_.text(at + 1) == "(" ? result_.partner[at + 1] + 1 : at + 1;
    const bool ends_line =
        next == stream_.tokens.size() || stream_.tokens[next].line != stream_.tokens[next - 1].line;
    return ends_line && !is_among(stream_.text(next), " { ; : ") ? next : nowhere;
  }

  std::size_t add(std::size_t at, std::size_t end, const std::string& scope, std::size_t parent) {
    const std::size_t stray = after_stray_macro(at);
    Declaration declaration = stray != nowhere ? Declaration{.kind = Declaration::Kind::unknown,
                                                             .begin = at,
                                                             .body = stray,
                                                             .end = stray}
                                               : read_declaration(stream_, result_, at, end);
    declaration.scope = scope;
    declaration.parent = parent;
    if (parent != nowhere && declaration.kind == Declaration::Kind::function) {
      declaration.is_special |=
          stream_.text(declaration.name_at) == stream_.text(result_.list[parent].name_at);
    }
    declared_.insert(declaration.names.begin(), declaration.names.end());
    const std::size_t index = result_.list.size();
    std::fill(result_.of_token.begin() + at, result_.of_token.begin() + declaration.end, index);
    result_.list.push_back(declaration);
    if (declaration.kind == Declaration::Kind::type && declaration.body < declaration.end &&
        !is_enum(stream_, declaration)) {
      split_scope(declaration.body + 1, result_.partner[declaration.body], scope, index);
    }
    return declaration.end;
  }

  const TokenStream& stream_;
  Declarations result_;
  std::set<std::string_view> declared_;
};

}  // namespace

Declarations split_declarations(const TokenStream& stream) {
  return Splitter(stream).run();
}

std::size_t after_angles(const TokenStream& stream, const Declarations& declarations,
                         std::size_t open) {
  constexpr std::size_t longest = 4096;
  int depth = 0;
  for (std::size_t at = open; at < std::min(stream.tokens.size(), open + longest); ++at) {
    const std::string_view text = stream.text(at);
    if (text == "<" && (stream.is_identifier(at - 1) || stream.text(at - 1) == "template" ||
                        stream.text(at - 1).ends_with("_cast"))) {
      ++depth;
    } else if (text == ">" || text == ">>") {
      depth -= static_cast<int>(text.size());
    } else if (text == "(" || text == "[" || (text == "{" && stream.text(at + 1) == "}")) {
      at = declarations.partner[at];
    } else if (is_among(text, " ; { } ) ] ") ||
               (text == "=" && stream.text(open - 1) != "template")) {
      break;
    }
    if (depth <= 0) {
      return at + 1;
    }
  }
  return nowhere;
}

}  // namespace opforge::internal
