#include <clang/Frontend/FrontendActions.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <clang/Sema/Sema.h>
#include <clang/Serialization/ASTWriter.h>
#include <fcntl.h>

#include "builder/inspect/host/compilation.hpp"
#include "builder/inspect/host/macro_watch.hpp"
#include "builder/inspect/host/skipped_bodies.hpp"
#include "builder/inspect/host/steps.hpp"

namespace opforge::internal {

namespace {

/// Does what `Action` does, and notes the words and the tested macros that it meets.
template <typename Action>
class WithWords : public Action {
 public:
  explicit WithWords(HostResult& result) : result_(result) {}

 protected:
  void ExecuteAction() override {
    clang::Preprocessor& preprocessor = this->getCompilerInstance().getPreprocessor();
    collect_tested_macros(preprocessor, tested_);
    Action::ExecuteAction();
    result_.tested_macros.assign(tested_.begin(), tested_.end());
    for (const auto& word : preprocessor.getIdentifierTable()) {
      result_.words.push_back(word.getKey().str());
    }
  }

 private:
  HostResult& result_;
  std::set<std::string> tested_;
};

/// Clang would leave the virtual functions of templates to every file that uses the header.
class InstantiateVirtuals : public clang::SemaConsumer {
 public:
  void InitializeSema(clang::Sema& sema) override { sema_ = &sema; }
  /// At the header's last declaration, since Clang cannot instantiate after the end.
  bool HandleTopLevelDecl(clang::DeclGroupRef group) override {
    if (sema_->getSourceManager().isInMainFile((*group.begin())->getLocation())) {
      do {
        sema_->PerformPendingInstantiations();
      } while (sema_->DefineUsedVTables());
    }
    return true;
  }

 private:
  clang::Sema* sema_ = nullptr;
};

/// GeneratePCHAction would write beside its output, and then rename.
class Precompile : public WithWords<clang::ASTFrontendAction> {
 public:
  Precompile(const HostJob& job, HostResult& result) : WithWords(result), job_(job) {}

  [[nodiscard]] std::string_view output() const {
    return {buffer_->Data.data(), buffer_->Data.size()};
  }

 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef /*file*/) override {
    std::vector<std::unique_ptr<clang::ASTConsumer>> consumers;
    consumers.push_back(skip_bodies(job_));
    consumers.push_back(std::make_unique<InstantiateVirtuals>());
    consumers.push_back(std::make_unique<clang::PCHGenerator>(
        compiler.getPreprocessor(), compiler.getModuleCache(), "header.pch", "", buffer_,
        compiler.getCodeGenOpts(), compiler.getFrontendOpts().ModuleFileExtensions,
        /*AllowASTWithErrors=*/false, /*IncludeTimestamps=*/false));
    return std::make_unique<clang::MultiplexConsumer>(std::move(consumers));
  }
  clang::TranslationUnitKind getTranslationUnitKind() override { return clang::TU_Prefix; }

 private:
  const HostJob& job_;
  std::shared_ptr<clang::PCHBuffer> buffer_ = std::make_shared<clang::PCHBuffer>();
};

}  // namespace

HostResult read_words(const HostJob& job) {
  HostResult result;
  Compilation compilation(job);
  WithWords<clang::PreprocessOnlyAction> action(result);
  compilation.run(action);
  result.inputs = compilation.inputs();
  return result;
}

HostResult precompile(const HostJob& job) {
  HostResult result;
  Compilation compilation(job);
  clang::CompilerInstance& compiler = compilation.compiler();
  compiler.getLangOpts().CompilingPCH = true;
  compiler.getLangOpts().PCHInstantiateTemplates = true;
  compiler.getFrontendOpts().SkipFunctionBodies = true;
  // The caller ends this process afterwards, which is quicker.
  compiler.getFrontendOpts().DisableFree = true;
  Precompile action(job, result);
  compilation.run(action);
  File::open(job.header_file, O_WRONLY).write(action.output());
  result.inputs = compilation.inputs();
  return result;
}

}  // namespace opforge::internal
