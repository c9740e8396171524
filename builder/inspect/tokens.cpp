#include "builder/inspect/tokens.hpp"

#include <clang/Basic/DiagnosticLex.h>
#include <clang/Lex/Lexer.h>
#include <clang/Lex/Pragma.h>
#include <clang/Lex/Preprocessor.h>

#include <algorithm>
#include <optional>

#include "builder/inspect/clang_run.hpp"
#include "builder/inspect/conditions.hpp"
#include "builder/inspect/headers.hpp"
#include "builder/inspect/host_macros.hpp"
#include "builder/sources/prelude.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Macros of NVRTC's that must stay what they are, and that sources test for.
constexpr std::string_view kept_macros =
    "__global__ __device__ __host__ __constant__ __shared__ __managed__ __forceinline__ __align__ "
    "__launch_bounds__ __cluster_dims__ __grid_constant__ assert NULL";

/// Clang has these built in, and neither NVRTC nor GCC does.
constexpr std::string_view macros_of_clang =
    "__has_feature __has_extension __has_warning __has_declspec_attribute __is_identifier "
    "__building_module";

constexpr std::string_view nvcc_header = "opforge nvcc.h";

std::string header_after(std::string_view rest) {
  rest = trim(rest.substr(0, rest.find('\n')));
  const bool named = rest.starts_with('<') || rest.starts_with('"');
  return named ? std::string(rest.substr(1, rest.find_first_of(">\"", 1) - 1)) : "";
}

/// Reads a file as it is written, with no regard to conditions.
void scan_file(SourceFile& file, const clang::LangOptions& language) {
  const char* start = file.text.data();
  clang::Lexer lexer(clang::SourceLocation(), language, start, start, start + file.text.size());
  int words = -1;  // How many the current directive has had; -1 outside one.
  clang::Token token;
  for (lexer.LexFromRawLexer(token); token.isNot(clang::tok::eof); lexer.LexFromRawLexer(token)) {
    const auto end = static_cast<std::uint32_t>(lexer.getBufferLocation() - start);
    const Span span{end - token.getLength(), end};
    const std::string word(token.is(clang::tok::raw_identifier) ? token.getRawIdentifier() : "");
    if (token.isAtStartOfLine()) {
      words = token.is(clang::tok::hash) ? 0 : -1;
      if (words == 0) {
        file.directives.push_back({.span = span});
      }
    } else if (words >= 0) {
      Directive& directive = file.directives.back();
      directive.span.end = end;
      if (++words == 1) {
        directive.name = word;
        directive.subject = word == "include" ? header_after(file.text.substr(end)) : "";
      } else if (words == 2 && directive.name != "include") {
        directive.subject = word;
      }
    }
  }
}

/// What stands for a header that is not the user's; nothing if nvcc may not find it either.
std::optional<std::string> stub_for(const std::string& header, const Inspection& inspection) {
  if (!inspection.is_file) {
    const auto stand_in = stand_in_for(header);
    return !stand_in && is_available(header, inspection) ? "" : stand_in;
  }
  const bool exists = is_device_header(header) ? is_available(header, inspection) : true;
  return exists && is_known_header(header) ? std::optional(definitions_of(header, inspection))
                                           : std::nullopt;
}

ClangInput input_for(const Inspection& inspection) {
  ClangInput input{.files = inspection.files};
  for (const auto& macro : split(kept_macros, " ")) {
    input.main += formatted("#define {0} {0}\n", macro);
  }
  for (const auto& macro : split(macros_of_clang, " ")) {
    input.main += formatted("#undef {}\n", macro);
  }
  input.main += formatted("#include \"{}\"\n#include \"{}\"\n", nvcc_header, inspection.root);
  input.files.emplace(nvcc_header, inspection.is_file ? definitions_of_nvcc(inspection) : "");
  for (const auto& [name, text] : prelude_files()) {
    input.files.emplace(name, text);
  }
  for (const auto& header : inspection.external) {
    if (const auto stub = stub_for(header, inspection)) {
      input.files.emplace(header, *stub);
    }
  }
  return input;
}

class Reader {
 public:
  explicit Reader(const Inspection& inspection) : inspection_(inspection) {}

  TokenStream run(const Paths& folders) {
    ClangInput input = input_for(inspection_);
    input.folders = folders;
    run_preprocessor(
        inspection_, input, [this](clang::Preprocessor& clang) { read(clang); },
        [this](const clang::Diagnostic& error) { note(error); });
    if (!refusal_.empty()) {
      throw Error(ErrorCode::compile_failed, refusal_);
    }
    return std::move(stream_);
  }

 private:
  class Events : public clang::PPCallbacks {
   public:
    Events(Reader& reader, const clang::Preprocessor& clang) : reader_(reader), clang_(clang) {}

    bool FileNotFound(llvm::StringRef /*name*/) override { return true; }
    void SourceRangeSkipped(clang::SourceRange range, clang::SourceLocation /*end*/) override {
      reader_.stream_.skips_kernel |=
          clang::Lexer::getSourceText(clang::CharSourceRange::getCharRange(range),
                                      clang_.getSourceManager(), clang_.getLangOpts())
              .contains("__global__");
    }

    void InclusionDirective(clang::SourceLocation hash, const clang::Token& /*directive*/,
                            llvm::StringRef name, bool /*is_angled*/,
                            clang::CharSourceRange /*range*/, clang::OptionalFileEntryRef /*file*/,
                            llvm::StringRef /*folder*/, llvm::StringRef /*relative*/,
                            const clang::Module* /*module*/, bool /*imported*/,
                            clang::SrcMgr::CharacteristicKind /*kind*/) override {
      if (const auto place = reader_.place_of(hash); place && !is_users(name)) {
        conditions().note_include(name.str(), *place);
      }
    }
    void HasInclude(clang::SourceLocation where, llvm::StringRef name, bool /*is_angled*/,
                    clang::OptionalFileEntryRef /*file*/,
                    clang::SrcMgr::CharacteristicKind /*kind*/) override {
      if (const auto place = reader_.place_of(where); place && !is_users(name)) {
        conditions().note_has_include(name.str(), *place);
      }
    }
    void MacroUndefined(const clang::Token& name, const clang::MacroDefinition& /*macro*/,
                        const clang::MacroDirective* /*undef*/) override {
      conditions().note_undef(clang_.getSpelling(name));
    }
    void MacroExpands(const clang::Token& name, const clang::MacroDefinition& macro,
                      clang::SourceRange /*range*/, const clang::MacroArgs* /*args*/) override {
      reader_.note_expansion(name, *macro.getMacroInfo());
    }
    void PragmaDiagnostic(clang::SourceLocation where, llvm::StringRef /*space*/,
                          clang::diag::Severity /*mapping*/, llvm::StringRef /*name*/) override {
      reader_.report_valueless_names(where);
    }

    void Defined(const clang::Token& name, const clang::MacroDefinition& macro,
                 clang::SourceRange /*range*/) override {
      reader_.note_test(name, macro.getMacroInfo());
    }
    void If(clang::SourceLocation where, clang::SourceRange /*range*/,
            ConditionValueKind value) override {
      if (const auto place = reader_.place_of(where); place && value != CVK_NotEvaluated) {
        conditions().note_outcome(value == CVK_True, *place);
      }
    }
    void Elif(clang::SourceLocation where, clang::SourceRange range, ConditionValueKind value,
              clang::SourceLocation /*start*/) override {
      If(where, range, value);
    }
    void Ifdef(clang::SourceLocation where, const clang::Token& name,
               const clang::MacroDefinition& macro) override {
      Defined(name, macro, {});
      If(where, {}, macro ? CVK_True : CVK_False);
    }
    void Ifndef(clang::SourceLocation where, const clang::Token& name,
                const clang::MacroDefinition& macro) override {
      Defined(name, macro, {});
      If(where, {}, macro ? CVK_False : CVK_True);
    }

   private:
    [[nodiscard]] Conditions& conditions() const { return reader_.conditions_; }
    [[nodiscard]] bool is_users(llvm::StringRef name) const {
      return reader_.inspection_.files.contains(name.str());
    }

    Reader& reader_;
    const clang::Preprocessor& clang_;
  };

  /// Gets each pragma that the preprocessor does not act on itself.
  class Pragmas : public clang::PragmaHandler {
   public:
    explicit Pragmas(TokenStream& stream) : stream_(stream) {}

    void HandlePragma(clang::Preprocessor& clang, clang::PragmaIntroducer /*introducer*/,
                      clang::Token& token) override {
      Strings words;
      for (; token.isNot(clang::tok::eod); clang.Lex(token)) {
        words.push_back(clang.getSpelling(token));
      }
      const std::string text = join(words, " ");
      if (text.starts_with("pack") || text.starts_with("unroll")) {
        stream_.pragmas[stream_.tokens.size()] += formatted("_Pragma(\"{}\") ", text);
      }
    }

   private:
    TokenStream& stream_;
  };

  void read(clang::Preprocessor& clang) {
    clang_ = &clang;
    clang.addPPCallbacks(std::make_unique<Events>(*this, clang));
    clang.AddPragmaHandler(new Pragmas(stream_));  // The preprocessor owns it.
    clang.getDiagnostics().setIgnoreAllWarnings(false);
    clang.getDiagnostics().setSuppressSystemWarnings(false);
    report_valueless_names({});
    clang.EnterMainSourceFile();
    clang::Token token;
    for (clang.Lex(token); token.isNot(clang::tok::eof) && refusal_.empty(); clang.Lex(token)) {
      if (!token.isAnnotation()) {
        add(token);
      }
    }
    // A file may hold nothing but directives.
    for (const auto& [name, text] : inspection_.files) {
      index_of(name);
    }
  }

  void add(const clang::Token& token) {
    const clang::SourceManager& sources = clang_->getSourceManager();
    const clang::CharSourceRange range = sources.getExpansionRange(token.getLocation());
    const auto [id, begin] = sources.getDecomposedLoc(range.getBegin());
    const auto file = file_of(id);
    if (!file) {
      return;
    }
    const std::uint32_t end =
        token.getLocation().isFileID()
            ? begin + token.getLength()
            : sources.getFileOffset(range.getEnd()) +
                  clang::Lexer::MeasureTokenLength(range.getEnd(), sources, clang_->getLangOpts());
    const std::string& text = *stream_.spellings.insert(clang_->getSpelling(token)).first;
    Token::Kind kind = token.isLiteral() ? Token::Kind::literal : Token::Kind::punctuation;
    if (token.getIdentifierInfo() != nullptr) {
      kind = token.is(clang::tok::identifier) ? Token::Kind::identifier : Token::Kind::keyword;
    }
    stream_.tokens.push_back({.text = text,
                              .kind = kind,
                              .file = *file,
                              .span = {begin, end},
                              .line = sources.getLineNumber(id, begin),
                              .is_respelled = id == last_host_value_.first &&
                                              begin <= last_host_value_.second &&
                                              last_host_value_.second < end});
    const std::vector<Token>& tokens = stream_.tokens;
    if (tokens.size() > most_tokens_of_a_macro && token.getLocation().isMacroID() &&
        tokens[tokens.size() - 1 - most_tokens_of_a_macro].span == tokens.back().span) {
      refuse(range.getBegin(),
             formatted("this macro expands to over {} tokens", most_tokens_of_a_macro));
    }
    if (tokens.size() > most_tokens) {
      refuse(range.getBegin(), formatted("the source expands to over {} tokens", most_tokens));
    }
  }

  /// Only a diagnostic tells of a name that a condition takes for 0.
  void report_valueless_names(clang::SourceLocation from) {
    clang_->getDiagnostics().setSeverity(clang::diag::warn_pp_undef_identifier,
                                         clang::diag::Severity::Error, from);
  }

  void note(const clang::Diagnostic& error) {
    const unsigned id = error.getID();
    if (id == clang::diag::err_pp_include_too_deep) {
      refuse(error.getLocation(),
             "includes are nested over 200 deep: this one is part of a cycle. Add #pragma once.");
    }
    const bool is_call = id == clang::diag::err_pp_expr_bad_token_lparen;
    const auto place = is_call || id == clang::diag::warn_pp_undef_identifier
                           ? place_of(error.getLocation())
                           : std::nullopt;
    if (place && is_call) {
      conditions_.note_call(error.getArgIdentifier(0)->getName().str(), *place);
    } else if (place) {
      conditions_.note_valueless(error.getArgIdentifier(0)->getName().str(), *place);
    }
  }

  void note_test(const clang::Token& name, const clang::MacroInfo* macro) {
    const auto place = place_of(name.getLocation());
    if (place && macro == nullptr) {
      conditions_.note_undefined(clang_->getSpelling(name), *place);
    } else if (place && is_hosts(*macro)) {
      conditions_.note_host_macro(*place);
    }
  }

  void note_expansion(const clang::Token& name, const clang::MacroInfo& macro) {
    if (!is_hosts(macro)) {
      return;
    }
    if (const auto place = place_of(name.getLocation())) {
      conditions_.note_host_macro(*place);
    } else if (macro.getReplacementToken(0).getIdentifierInfo() != name.getIdentifierInfo()) {
      last_host_value_ = clang_->getSourceManager().getDecomposedExpansionLoc(name.getLocation());
    }
  }

  /// Whether one of the stubs defines it, for nvcc or for a header of the host.
  bool is_hosts(const clang::MacroInfo& macro) {
    const clang::SourceManager& sources = clang_->getSourceManager();
    const clang::FileID id = sources.getFileID(macro.getDefinitionLoc());
    return inspection_.is_file && id.isValid() && id != sources.getMainFileID() &&
           id != clang_->getPredefinesFileID() && !file_of(id);
  }

  /// Nothing unless it is within a directive of the user's.
  std::optional<Conditions::Place> place_of(clang::SourceLocation where) {
    const clang::SourceManager& sources = clang_->getSourceManager();
    const auto [id, offset] = sources.getDecomposedExpansionLoc(where);
    const auto file = file_of(id);
    if (!file) {
      return std::nullopt;
    }
    const std::vector<Directive>& directives = stream_.files[*file].directives;
    const auto found = std::ranges::upper_bound(
        directives, offset, {}, [](const Directive& directive) { return directive.span.end; });
    if (found == directives.end() || offset < found->span.begin) {
      return std::nullopt;
    }
    return Conditions::Place{*file, static_cast<std::size_t>(found - directives.begin()),
                             sources.getLineNumber(id, found->span.begin)};
  }

  void refuse(clang::SourceLocation where, const std::string& cause) {
    const clang::SourceManager& sources = clang_->getSourceManager();
    const auto [id, offset] = sources.getDecomposedExpansionLoc(where);
    const auto file = file_of(id);
    if (refusal_.empty()) {
      refusal_ = formatted("{}({}): error: {}", file ? stream_.files[*file].name : inspection_.root,
                           sources.getLineNumber(id, offset), cause);
    }
  }

  /// Nothing for a file that is not the user's.
  std::optional<std::uint32_t> file_of(clang::FileID id) {
    const auto [entry, is_new] = by_id_.try_emplace(id);
    if (const auto file = is_new ? clang_->getSourceManager().getFileEntryRefForID(id)
                                 : clang::OptionalFileEntryRef()) {
      const Path path = Path(file->getName().str()).lexically_normal();
      entry->second = index_of(path.lexically_relative(memory_folder));
    }
    return entry->second;
  }

  std::optional<std::uint32_t> index_of(const std::string& name) {
    const auto text = inspection_.files.find(name);
    if (text == inspection_.files.end()) {
      return std::nullopt;
    }
    const auto [entry, is_new] = by_name_.try_emplace(name, stream_.files.size());
    if (is_new) {
      scan_file(stream_.files.emplace_back(SourceFile{name, text->second}), clang_->getLangOpts());
    }
    return entry->second;
  }

  const Inspection& inspection_;
  clang::Preprocessor* clang_ = nullptr;
  TokenStream stream_;
  Conditions conditions_{inspection_, stream_};
  /// The last place in the code where the value of one of the host's macros went.
  std::pair<clang::FileID, unsigned> last_host_value_;
  std::map<clang::FileID, std::optional<std::uint32_t>> by_id_;
  std::map<std::string, std::uint32_t> by_name_;
  std::string refusal_;
};

}  // namespace

void TokenStream::refuse(std::size_t index, std::string_view cause) const {
  const Token& token = tokens.at(index);
  fail(ErrorCode::compile_failed, "{}({}): error: {}", files[token.file].name, token.line, cause);
}

TokenStream preprocess(const Inspection& inspection, const Paths& folders) {
  return Reader(inspection).run(folders);
}

}  // namespace opforge::internal
