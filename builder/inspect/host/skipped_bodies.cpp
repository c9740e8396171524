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
  explicit SkipBodies(const Strings& unread_headers) : unread_headers_(unread_headers) {}

  bool shouldSkipFunctionBody(clang::Decl* declaration) override {
    const clang::FunctionDecl* function = declaration->getAsFunction();
    if (function == nullptr) {
      return false;
    }
    const clang::SourceManager& sources = function->getASTContext().getSourceManager();
    const llvm::StringRef file = sources.getFilename(sources.getExpansionLoc(function->getLocation()));
    return is_only_for_gpu(*function) ||
           std::ranges::any_of(unread_headers_,
                               [&](const std::string& part) { return file.contains(part); });
  }

 private:
  const Strings& unread_headers_;
};

bool was_skipped(const clang::FunctionDecl* function) {
  return function != nullptr &&
         llvm::any_of(function->redecls(), [](const auto* each) { return each->hasSkippedBody(); });
}

}  // namespace

std::unique_ptr<clang::ASTConsumer> skip_bodies(const Strings& unread_headers) {
  return std::make_unique<SkipBodies>(unread_headers);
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
