#include "builder/inspect/host/macro_watch.hpp"

#include <clang/Basic/SourceManager.h>
#include <clang/Lex/MacroInfo.h>

#include <algorithm>

namespace opforge::internal {

namespace {

using clang::MacroDefinition;
using clang::SourceLocation;
using clang::SourceRange;
using clang::Token;

std::string name_of(const Token& macro) {
  return macro.getIdentifierInfo()->getName().str();
}

class TestedMacros : public clang::PPCallbacks {
 public:
  TestedMacros(clang::Preprocessor& preprocessor, std::set<std::string>& tested)
      : preprocessor_(preprocessor), tested_(tested) {}

  using PPCallbacks::Elifdef;
  using PPCallbacks::Elifndef;
  void Ifdef(SourceLocation /*at*/, const Token& macro, const MacroDefinition& /*is*/) override {
    tested_.insert(name_of(macro));
  }
  void Ifndef(SourceLocation /*at*/, const Token& macro, const MacroDefinition& /*is*/) override {
    tested_.insert(name_of(macro));
  }
  void Defined(const Token& macro, const MacroDefinition& /*is*/, SourceRange /*at*/) override {
    tested_.insert(name_of(macro));
  }
  void If(SourceLocation /*at*/, SourceRange condition, ConditionValueKind /*value*/) override {
    add_words(condition);
  }
  void Elif(SourceLocation /*at*/, SourceRange condition, ConditionValueKind /*value*/,
            SourceLocation /*first*/) override {
    add_words(condition);
  }

 private:
  /// An undefined name in a condition has no callback of its own.
  void add_words(SourceRange condition) {
    const clang::SourceManager& sources = preprocessor_.getSourceManager();
    const llvm::StringRef text = clang::Lexer::getSourceText(sources.getExpansionRange(condition),
                                                             sources, preprocessor_.getLangOpts());
    for (std::string& word : split(text.str(), " \t\r\n\\!()&|<>=+-*/,?:")) {
      tested_.insert(std::move(word));
    }
  }

  clang::Preprocessor& preprocessor_;
  std::set<std::string>& tested_;
};

class UsersFiles : public clang::PPCallbacks {
 public:
  UsersFiles(clang::Preprocessor& preprocessor, const HostJob& job, HostResult& result)
      : preprocessor_(preprocessor), job_(job), result_(result) {}

  void FileChanged(SourceLocation at, FileChangeReason /*reason*/,
                   clang::SrcMgr::CharacteristicKind kind, clang::FileID /*last*/) override {
    const bool is_users = kind == clang::SrcMgr::C_User && is_in_file(at);
    if (std::exchange(in_users_file_, is_users) == is_users) {
      return;
    }
    for (const std::string_view macro : job_.nvcc_macros) {
      const std::size_t equals = macro.find('=');
      clang::IdentifierInfo* name = preprocessor_.getIdentifierInfo(macro.substr(0, equals));
      if (is_users) {
        preprocessor_.appendDefMacroDirective(name, number(macro.substr(equals + 1), at), at);
      } else {
        preprocessor_.appendMacroDirective(
            name, new (preprocessor_.getPreprocessorAllocator()) clang::UndefMacroDirective(at));
      }
    }
  }

  void MacroDefined(const Token& macro, const clang::MacroDirective* directive) override {
    const clang::MacroDirective* before = directive->getPrevious();
    const clang::MacroInfo* old = before == nullptr ? nullptr : before->getMacroInfo();
    if (old == nullptr || !old->isIdenticalTo(*directive->getMacroInfo(), preprocessor_, true)) {
      note_change(macro);
    }
  }
  void MacroUndefined(const Token& macro, const MacroDefinition& old,
                      const clang::MacroDirective* /*directive*/) override {
    if (old) {
      note_change(macro);
    }
  }

  void MacroExpands(const Token& macro, const MacroDefinition& /*definition*/, SourceRange at,
                    const clang::MacroArgs* /*arguments*/) override {
    if (in_users_file_ && macro.getIdentifierInfo()->isStr("__managed__")) {
      clang::DiagnosticsEngine& engine = preprocessor_.getDiagnostics();
      engine.Report(at.getBegin(), engine.getCustomDiagID(clang::DiagnosticsEngine::Error,
                                                          "opforge has no __managed__ variables"));
    }
  }

 private:
  [[nodiscard]] bool is_in_file(SourceLocation at) const {
    const clang::SourceManager& sources = preprocessor_.getSourceManager();
    return sources.getFileEntryRefForID(sources.getFileID(at)).has_value();
  }

  clang::MacroInfo* number(std::string_view digits, SourceLocation at) {
    Token token{};
    token.startToken();
    token.setKind(clang::tok::numeric_constant);
    preprocessor_.CreateString(digits, token);
    clang::MacroInfo* macro = preprocessor_.AllocateMacroInfo(at);
    macro->setTokens(token, preprocessor_.getPreprocessorAllocator());
    macro->setDefinitionEndLoc(at);
    return macro;
  }

  void note_change(const Token& macro) {
    if (in_users_file_ && std::ranges::binary_search(job_.tested_macros, name_of(macro))) {
      result_.needs_plain_headers = true;
      clang::DiagnosticsEngine& engine = preprocessor_.getDiagnostics();
      engine.Report(macro.getLocation(),
                    engine.getCustomDiagID(clang::DiagnosticsEngine::Fatal, "headers test this"));
    }
  }

  clang::Preprocessor& preprocessor_;
  const HostJob& job_;
  HostResult& result_;
  bool in_users_file_ = false;
};

}  // namespace

void collect_tested_macros(clang::Preprocessor& preprocessor, std::set<std::string>& tested) {
  preprocessor.addPPCallbacks(std::make_unique<TestedMacros>(preprocessor, tested));
}

void watch_users_files(clang::Preprocessor& preprocessor, const HostJob& job, HostResult& result) {
  preprocessor.addPPCallbacks(std::make_unique<UsersFiles>(preprocessor, job, result));
}

}  // namespace opforge::internal
