#include "builder/inspect/tokens.hpp"

#include <clang/Basic/DiagnosticLex.h>
#include <clang/Lex/Lexer.h>
#include <clang/Lex/Pragma.h>
#include <clang/Lex/Preprocessor.h>

#include <algorithm>
#include <optional>

#include "builder/generate/prelude.hpp"
#include "builder/inspect/clang_run.hpp"
#include "builder/inspect/headers.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Macros of NVRTC's that must stay what they are, and that sources test for.
constexpr std::string_view kept_macros =
    "__global__ __device__ __host__ __constant__ __shared__ __managed__ __forceinline__ __align__ "
    "__launch_bounds__ __cluster_dims__ __grid_constant__ assert NULL";

std::string header_after(std::string_view rest) {
  rest = trim(rest.substr(0, rest.find('\n')));
  const bool named = rest.starts_with('<') || rest.starts_with('"');
  return named ? std::string(rest.substr(1, rest.find_first_of(">\"", 1) - 1)) : "";
}

/// Reads a file as it is written, with no regard to conditions.
void scan_file(SourceFile& file, const clang::LangOptions& language,
               const std::map<std::string, std::string>& renamed) {
  const char* start = file.text.data();
  clang::Lexer lexer(clang::SourceLocation(), language, start, start, start + file.text.size());
  int words = -1;  // How many the current directive has had; -1 outside one.
  clang::Token token;
  for (lexer.LexFromRawLexer(token); token.isNot(clang::tok::eof); lexer.LexFromRawLexer(token)) {
    const auto end = static_cast<std::uint32_t>(lexer.getBufferLocation() - start);
    const Span span{end - token.getLength(), end};
    const std::string word(token.is(clang::tok::raw_identifier) ? token.getRawIdentifier() : "");
    if (renamed.contains(word)) {
      file.host_macros.push_back(span);
    }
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

class Reader {
 public:
  explicit Reader(const Inspection& inspection) : inspection_(inspection) {}

  TokenStream run() {
    ClangInput input{.files = inspection_.files};
    for (const auto& macro : split(kept_macros, " ")) {
      input.main += formatted("#define {0} {0}\n", macro);
    }
    for (const auto& [name, value] : host_macros(inspection_)) {
      input.main += formatted("#ifndef {0}\n#define {0} {1}\n#endif\n", name, value);
    }
    input.main += formatted("#include \"{}\"\n", inspection_.root);
    for (const auto& [name, text] : prelude_files()) {
      input.files.emplace(name, text);
    }
    // These are there for `__has_include`, and the standard ones for their macros too.
    for (const auto& header : inspection_.external) {
      if (const auto stand_in = stand_in_for(header)) {
        input.files.emplace(header, *stand_in);
      } else if (is_available(header, inspection_)) {
        input.files.emplace(header, "");
      }
    }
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

   private:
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
    stream_.tokens.push_back({text, kind, *file, {begin, end}, sources.getLineNumber(id, begin)});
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

  void note(const clang::Diagnostic& error) {
    if (error.getID() == clang::diag::err_pp_include_too_deep) {
      refuse(error.getLocation(),
             "includes are nested over 200 deep: this one is part of a cycle. Add #pragma once.");
    }
    if (error.getID() != clang::diag::err_pp_expr_bad_token_lparen) {
      return;
    }
    const auto [id, offset] =
        clang_->getSourceManager().getDecomposedExpansionLoc(error.getLocation());
    if (const auto file = file_of(id)) {
      for (Directive& directive : stream_.files[*file].directives) {
        directive.broken |= directive.span.begin <= offset && offset < directive.span.end;
      }
    }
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
      scan_file(stream_.files.emplace_back(SourceFile{name, text->second}), clang_->getLangOpts(),
                renamed_);
    }
    return entry->second;
  }

  const Inspection& inspection_;
  const std::map<std::string, std::string> renamed_ = host_macros(inspection_);
  clang::Preprocessor* clang_ = nullptr;
  TokenStream stream_;
  std::map<clang::FileID, std::optional<std::uint32_t>> by_id_;
  std::map<std::string, std::uint32_t> by_name_;
  std::string refusal_;
};

}  // namespace

void TokenStream::refuse(std::size_t index, std::string_view cause) const {
  const Token& token = tokens.at(index);
  fail(ErrorCode::compile_failed, "{}({}): error: {}", files[token.file].name, token.line, cause);
}

std::map<std::string, std::string> host_macros(const Inspection& inspection) {
  std::map<std::string, std::string> macros;
  for (const auto& define :
       split("__NVCC__=1 __GNUC__=12 __GNUC_MINOR__=0 __linux__=1 __unix__=1 __x86_64__=1 "
             "__SIZEOF_POINTER__=8 __SIZEOF_LONG__=8 __SIZEOF_INT__=4 __SIZEOF_INT128__=16 "
             "__ORDER_LITTLE_ENDIAN__=1234 __ORDER_BIG_ENDIAN__=4321 __BYTE_ORDER__=1234",
             " ")) {
    macros.emplace(split(define, "=").front(), split(define, "=").back());
  }
  const auto includes = [&](std::string_view start) {
    return std::ranges::any_of(
        inspection.external, [&](const std::string& header) { return header.starts_with(start); });
  };
  const auto define_if = [&](bool condition, const char* name, std::int64_t value) {
    if (condition) {
      macros.emplace(name, std::to_string(value));
    }
  };
  define_if(true, "CUDA_VERSION", inspection.nvrtc.number());
  define_if(includes("cublas"), "CUBLAS_VER_MAJOR", inspection.nvrtc.major);
  define_if(includes("cuda_fp16") || includes("cuda_bf16"), "__CUDA_FP16_TYPES_EXIST__", 1);
  define_if(includes("cuda_bf16"), "__CUDA_BF16_TYPES_EXIST__", 1);
  for (const Path& folder :
       includes("cub/") || includes("thrust/") ? inspection.cuda_folders : Paths{}) {
    const auto version =
        integer_after(peek_file(folder / "cub/version.cuh"), "#define CUB_VERSION ");
    define_if(version.has_value(), "CUB_VERSION", version.value_or(0));
    define_if(version.has_value(), "THRUST_VERSION", version.value_or(0));
  }
  return macros;
}

TokenStream preprocess(const Inspection& inspection) {
  return Reader(inspection).run();
}

}  // namespace opforge::internal
