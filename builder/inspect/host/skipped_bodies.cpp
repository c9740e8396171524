#include "builder/inspect/host/skipped_bodies.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/Basic/SourceManager.h>
#include <llvm/IR/Module.h>

#include <algorithm>

namespace opforge::internal {

namespace {

bool is_only_for_gpu(const clang::FunctionDecl& function) {
  return function.hasAttr<clang::CUDADeviceAttr>() && !function.hasAttr<clang::CUDAHostAttr>();
}

class SkipBodies : public clang::ASTConsumer {
 public:
  explicit SkipBodies(const HostJob& job) : job_(job) {}

  bool shouldSkipFunctionBody(clang::Decl* declaration) override {
    const clang::FunctionDecl* function = declaration->getAsFunction();
    if (function == nullptr) {
      return false;
    }
    const clang::SourceManager& sources = function->getASTContext().getSourceManager();
    const llvm::StringRef file =
        sources.getFilename(sources.getExpansionLoc(function->getLocation()));
    const auto has = [&](const std::string& part) { return file.contains(part); };
    return is_only_for_gpu(*function) || (std::ranges::any_of(job_.unread_headers, has) &&
                                          std::ranges::none_of(job_.read_headers, has));
  }

 private:
  const HostJob& job_;
};

bool was_skipped(const clang::FunctionDecl* function) {
  return function != nullptr &&
         llvm::any_of(function->redecls(), [](const auto* each) { return each->hasSkippedBody(); });
}

}  // namespace

std::unique_ptr<clang::ASTConsumer> skip_bodies(const HostJob& job) {
  return std::make_unique<SkipBodies>(job);
}

std::string missing_body(const llvm::Module& module, clang::CodeGenerator& generator) {
  for (const llvm::Function& each : module) {
    const auto* function = llvm::dyn_cast_or_null<clang::FunctionDecl>(
        each.isDeclaration() ? generator.GetDeclForMangledName(each.getName()) : nullptr);
    if (function != nullptr && !is_only_for_gpu(*function) &&
        (was_skipped(function) || was_skipped(function->getTemplateInstantiationPattern()))) {
      return function->getQualifiedNameAsString();
    }
  }
  return "";
}

}  // namespace opforge::internal
