#include <clang/Frontend/FrontendActions.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <clang/Serialization/ASTWriter.h>

#include "builder/inspect/host/compilation.hpp"
#include "builder/inspect/host/macro_watch.hpp"
#include "builder/inspect/host/steps.hpp"

namespace opforge::internal {

namespace {

class ReadWords : public clang::PreprocessOnlyAction {
 public:
  explicit ReadWords(HostResult& result) : result_(result) {}

 protected:
  void ExecuteAction() override {
    clang::Preprocessor& preprocessor = getCompilerInstance().getPreprocessor();
    collect_tested_macros(preprocessor, tested_);
    PreprocessOnlyAction::ExecuteAction();
    result_.tested_macros.assign(tested_.begin(), tested_.end());
    for (const auto& word : preprocessor.getIdentifierTable()) {
      result_.words.push_back(word.getKey().str());
    }
  }

 private:
  HostResult& result_;
  std::set<std::string> tested_;
};

/// GeneratePCHAction would write a file.
class Precompile : public clang::ASTFrontendAction {
 public:
  [[nodiscard]] std::string output() const { return {buffer_->Data.begin(), buffer_->Data.end()}; }

 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef /*file*/) override {
    return std::make_unique<clang::PCHGenerator>(
        compiler.getPreprocessor(), compiler.getModuleCache(), "header.pch", "", buffer_,
        compiler.getCodeGenOpts(), compiler.getFrontendOpts().ModuleFileExtensions,
        /*AllowASTWithErrors=*/false, /*IncludeTimestamps=*/false);
  }
  clang::TranslationUnitKind getTranslationUnitKind() override { return clang::TU_Prefix; }

 private:
  std::shared_ptr<clang::PCHBuffer> buffer_ = std::make_shared<clang::PCHBuffer>();
};

}  // namespace

HostResult read_words(const HostJob& job) {
  HostResult result;
  Compilation compilation(job);
  ReadWords action(result);
  compilation.run(action);
  result.inputs = compilation.inputs();
  return result;
}

HostResult precompile(const HostJob& job) {
  Compilation compilation(job);
  compilation.compiler().getLangOpts().CompilingPCH = true;
  compilation.compiler().getLangOpts().PCHInstantiateTemplates = true;
  Precompile action;
  compilation.run(action);
  return {.output = action.output(), .inputs = compilation.inputs()};
}

}  // namespace opforge::internal
