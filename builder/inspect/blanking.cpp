#include "builder/inspect/blanking.hpp"

#include <algorithm>
#include <functional>

#include "builder/inspect/layout.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

/// The changes to one file. A file that is included twice keeps what either reading needs.
class Edits {
 public:
  explicit Edits(const SourceFile& file)
      : file_(file), states_(file.text.size(), State::untouched) {}

  void blank(Span span) { mark(span, State::blank); }
  void keep(Span span) { mark(span, State::kept); }
  void replace(Span span, std::string text) {
    mark(span, State::replaced);
    insertions_[span.begin] = std::move(text);
  }

  std::string apply(const HeaderPlan& headers, const Names& own_files) {
    for (const Directive& directive : file_.directives) {
      edit(directive, headers, own_files);
    }
    std::string text;
    std::size_t blanks = 0;  // Held back, so that they do not end a line.
    for (std::uint32_t at = 0; at < states_.size(); ++at) {
      const auto insertion = insertions_.find(at);
      if (insertion != insertions_.end()) {
        text.append(std::exchange(blanks, 0), ' ').append(insertion->second);
      }
      const char character = file_.text[at];
      if (character == '\n') {
        text += '\n';
        blanks = 0;
      } else if (is_shown(at)) {
        text.append(std::exchange(blanks, 0), ' ').push_back(character);
      } else {
        ++blanks;
      }
    }
    return text;
  }

 private:
  /// A later one overrides an earlier one.
  enum class State : std::uint8_t { untouched, blank, kept, replaced };

  void mark(Span span, State state) {
    for (std::size_t at = span.begin; at < std::min<std::size_t>(span.end, states_.size()); ++at) {
      states_[at] = std::max(states_[at], state);
    }
  }

  [[nodiscard]] bool is_shown(std::size_t at) const {
    return states_[at] == State::untouched || states_[at] == State::kept;
  }

  void edit(const Directive& directive, const HeaderPlan& headers, const Names& own_files) {
    const std::string& subject = directive.subject;
    const bool in_host_code = states_[directive.span.begin] == State::blank;
    const bool is_unwanted_include =
        directive.name == "include" && !subject.empty() &&
        (in_host_code || (!own_files.contains(subject) && !headers.kept.contains(subject)));
    const bool is_unwanted_pragma =
        directive.name == "pragma" &&
        (in_host_code || is_among(subject, " GCC clang omp warning comment ")) &&
        !is_among(subject, " once pack push_macro pop_macro ");
    if (directive.is_pinned && directive.was_true != directive.was_false) {
      replace(directive.span, directive.decided(directive.was_true));
    } else if (is_unwanted_include || is_unwanted_pragma) {
      replace(directive.span, "");
    } else {
      keep(directive.span);
    }
  }

  const SourceFile& file_;
  std::vector<State> states_;
  std::map<std::uint32_t, std::string> insertions_;
};

std::vector<bool> kept_tokens(const Program& program, const Reached& reached) {
  const Declarations& declarations = program.declarations();
  std::vector<bool> kept(declarations.of_token.size());
  for (std::size_t at = 0; at < kept.size(); ++at) {
    const std::size_t owner = declarations.of_token[at];
    // NVRTC refuses `register`, and a function that is `__host__` alone, even a constexpr one.
    const std::string_view text = program.stream().text(at);
    kept[at] = owner == nowhere || (reached.kept[owner] && text != "register" &&
                                    !program.stream().tokens[at].is_for_host &&
                                    (program[owner].on_device || text != "__host__"));
  }
  return kept;
}

std::string written_out(const TokenStream& stream, const std::vector<bool>& kept,
                        const std::map<std::size_t, std::string>& stand_ins, std::size_t begin,
                        std::size_t end) {
  std::string text;
  for (std::size_t at = begin; at < end; ++at) {
    if (kept[at]) {
      const auto pragma = stream.pragmas.find(at);
      text += at > begin && pragma != stream.pragmas.end() ? pragma->second : "";
      text.append(stream.text(at)).append(" ");
    } else if (stand_ins.contains(at)) {
      text += stand_ins.at(at);
    }
  }
  return text;
}

}  // namespace

FileTexts blank_out(const Program& program, const Reached& reached, const HeaderPlan& headers) {
  const TokenStream& stream = program.stream();
  const std::vector<Token>& tokens = stream.tokens;
  const std::vector<bool> kept = kept_tokens(program, reached);
  std::vector<Edits> edits(stream.files.begin(), stream.files.end());
  const auto outermost = [&](std::size_t at) {
    std::size_t owner = program.declarations().of_token[at];
    while (program[owner].parent != nowhere && !reached.kept[program[owner].parent]) {
      owner = program[owner].parent;
    }
    return owner;
  };
  std::vector<std::pair<std::size_t, std::uint32_t>> last_blanked(edits.size(), {nowhere, 0});
  const std::map<std::size_t, std::string> stand_ins = layout_stand_ins(program, reached.kept);
  // Each turn takes the tokens of one place: one token, or all that one use of a macro gives.
  for (std::size_t begin = 0, end = 0; begin < tokens.size(); begin = end) {
    const Token& first = tokens[begin];
    while (end < tokens.size() && tokens[end].file == first.file &&
           tokens[end].span == first.span) {
      ++end;
    }
    const auto count =
        static_cast<std::size_t>(std::count(kept.begin() + begin, kept.begin() + end, true));
    Edits& file = edits[first.file];
    if (count == end - begin && std::none_of(tokens.begin() + begin, tokens.begin() + end,
                                             std::mem_fn(&Token::is_respelled))) {
      file.keep(first.span);
    } else if (count == 0 && stand_ins.lower_bound(begin) == stand_ins.lower_bound(end)) {
      // What lies between two tokens of one declaration goes with them.
      auto& [last_owner, last_end] = last_blanked[first.file];
      const std::size_t owner = outermost(begin);
      const bool continues = std::exchange(last_owner, owner) == owner && !reached.kept[owner];
      file.blank(
          {continues ? std::min(last_end, first.span.begin) : first.span.begin, first.span.end});
      last_end = first.span.end;
    } else {
      // As when a macro gives host code and device code together: what stays is written out.
      file.replace(first.span, written_out(stream, kept, stand_ins, begin, end));
    }
  }
  Names own_files;
  for (const SourceFile& file : stream.files) {
    own_files.insert(file.name);
  }
  FileTexts texts = headers.amended;
  for (std::size_t index = 0; index < edits.size(); ++index) {
    texts[stream.files[index].name] = edits[index].apply(headers, own_files);
  }
  return texts;
}

std::string preamble_for(const HeaderPlan& headers) {
  std::string text = "#define OPFORGE_INT64_IS_LONG\n";
  text += headers.has_cccl ? "#include \"prelude/cccl_integers.cuh\"\n" : "";
  for (const auto& header : headers.added) {
    const std::string line = formatted("#include \"{}\"\n", header);
    text += text.find(line) == std::string::npos ? line : "";
  }
  for (const auto& name : headers.namespaces) {
    text += formatted("namespace {} {{}}\n", name);
  }
  return text;
}

}  // namespace opforge::internal
