#include <clang/CodeGen/CodeGenAction.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include <algorithm>
#include <set>

#include "builder/inspect/host/compilation.hpp"
#include "builder/inspect/host/instances.hpp"
#include "builder/inspect/host/macro_watch.hpp"
#include "builder/inspect/host/registration.hpp"
#include "builder/inspect/host/skipped_bodies.hpp"
#include "builder/inspect/host/steps.hpp"
#include "builder/inspect/types.hpp"
#include "support/error.hpp"

namespace opforge::internal {

namespace {

/// Makes unoptimized code, and describes its instances while their declarations last.
class Generate : public clang::EmitLLVMOnlyAction {
 public:
  Generate(const HostJob& job, HostResult& result) : job_(job), result_(result) {}

  std::unique_ptr<llvm::Module> take_module() { return std::move(module_); }

 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef file) override {
    watch_users_files(compiler.getPreprocessor(), job_, result_);
    std::vector<std::unique_ptr<clang::ASTConsumer>> consumers;
    consumers.push_back(EmitLLVMOnlyAction::CreateASTConsumer(compiler, file));
    if (!consumers.front()) {
      return nullptr;
    }
    consumers.push_back(skip_bodies(job_));
    return std::make_unique<clang::MultiplexConsumer>(std::move(consumers));
  }

  void EndSourceFileAction() override {
    EmitLLVMOnlyAction::EndSourceFileAction();
    module_ = takeModule();
    if (!module_) {
      return;
    }
    result_.missing_body = missing_body(*module_, *getCodeGenerator());
    if (!getCompilerInstance().getLangOpts().CUDA) {
      return;
    }
    clang::ASTContext& context = getCompilerInstance().getASTContext();
    InstanceList list(context);
    const auto add = [&](llvm::StringRef own_symbol, const std::string& symbol) {
      if (const auto* declaration = getCodeGenerator()->GetDeclForMangledName(own_symbol)) {
        list.add(llvm::cast<clang::ValueDecl>(*declaration), symbol);
        note_launch(declaration->getAsFunction());
      }
    };
    for (const std::string& symbol : job_.kept) {
      add(symbol, symbol);
    }
    const std::vector<Registered> registered = take_registration(*module_);
    for (const auto& [value, symbol] : registered) {
      add(value->getName(), symbol);
    }
    list_for_module(*module_, job_.unit, registered);
    result_.instances = list.instances();
    result_.instances.share_variables |=
        list.sees_shared_variables(*context.getTranslationUnitDecl());
  }

 private:
  /// Takes the instances that the source names, even in a launcher that nothing calls.
  void note_launch(const clang::FunctionDecl* kernel) {
    const auto* pattern = kernel == nullptr ? nullptr : kernel->getPrimaryTemplate();
    if (pattern == nullptr || !noted_.insert(pattern->getCanonicalDecl()).second) {
      return;
    }
    const std::string name =
        replace_all(kernel->getQualifiedNameAsString(), "(anonymous namespace)::", "");
    for (const clang::FunctionDecl* each : pattern->specializations()) {
      if (each->isReferenced() || each->isDefined()) {
        if (const auto arguments = Types(each->getASTContext()).spell(*each)) {
          result_.launched.push_back(name + *arguments);
        }
      }
    }
  }

  const HostJob& job_;
  HostResult& result_;
  std::unique_ptr<llvm::Module> module_;
  std::set<const clang::Decl*> noted_;
};

/// Has the optimizer drop every kernel but these.
void keep_only(llvm::Module& module, const Strings& kept) {
  const auto is_kept = [&](const llvm::Value* value) {
    return std::ranges::count(kept, value->getName().str()) > 0;
  };
  llvm::removeFromUsedLists(module, [&](llvm::Constant* value) { return !is_kept(value); });
  for (llvm::GlobalObject& each : module.global_objects()) {
    constexpr unsigned shared_space = 3;
    auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(&each);
    if (!each.isDeclaration() && !each.getName().starts_with("llvm.")) {
      each.setLinkage(is_kept(&each) ? llvm::GlobalValue::ExternalLinkage
                                     : llvm::GlobalValue::InternalLinkage);
      each.setComdat(nullptr);
    } else if (variable != nullptr && variable->getAddressSpace() == shared_space) {
      // Sources count on nvcc's alignment of `extern __shared__` arrays.
      variable->setAlignment(std::max(variable->getAlign().valueOrOne(), llvm::Align(16)));
    }
  }
}

/// LLVM would inline all `__forceinline__` functions first, and then unroll the loops of one huge
/// kernel, which takes quadratic time. This way each is optimized before it is inlined.
void inline_from_the_leaves(llvm::Module& module) {
  for (llvm::Function& each : module) {
    if (!each.isDeclaration() && each.hasFnAttribute(llvm::Attribute::AlwaysInline)) {
      each.removeFnAttr(llvm::Attribute::AlwaysInline);
      each.addFnAttr("function-inline-cost", "0");
    }
  }
}

/// libdevice asks whether its roots and quotients are to be exact, and LLVM would say no.
void ask_for_precision(llvm::Module& module) {
  llvm::Function* ask = module.getFunction("__nvvm_reflect");
  if (ask == nullptr) {
    return;
  }
  for (llvm::User* user : llvm::make_early_inc_range(ask->users())) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(user);
    llvm::StringRef question;
    if (call != nullptr &&
        llvm::getConstantStringInfo(call->getArgOperand(0)->stripPointerCasts(), question) &&
        question.starts_with("__CUDA_PREC_")) {
      call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), 1));
      call->eraseFromParent();
    }
  }
}

}  // namespace

HostResult compile_for_host(const HostJob& job) {
  HostResult result;
  Compilation compilation(job);
  compilation.compiler().getFrontendOpts().SkipFunctionBodies = !job.unit.empty();
  Generate action(job, result);
  try {
    compilation.run(action);
  } catch (const Error&) {
    if (result.needs_plain_headers) {
      return result;
    }
    throw;
  }
  if (!result.missing_body.empty()) {
    return result;
  }
  const auto module = action.take_module();
  for (llvm::Function& each : *module) {
    if (each.isDeclaration() && each.getName().starts_with("__kmpc_")) {
      result.uses_openmp = true;
      // So the linker refuses one that module/openmp.cpp lacks.
      each.setVisibility(llvm::GlobalValue::HiddenVisibility);
    }
  }
  result.output = compilation.emit(*module);
  result.inputs = compilation.inputs();
  return result;
}

HostResult compile_for_gpu(const HostJob& job) {
  constexpr int most_rounds = 8;
  Replacements replacements;
  for (int round = 1;; ++round) {
    HostResult result;
    Compilation compilation(job, replacements);
    Generate action(job, result);
    try {
      compilation.run(action);
    } catch (const Error&) {
      if (round < most_rounds && compilation.compiler().hasSourceManager() &&
          add_template_keywords(compilation.compiler().getSourceManager(),
                                compilation.messages().error_places(), replacements)) {
        continue;
      }
      throw;
    }
    const auto module = action.take_module();
    keep_only(*module, job.kept);
    ask_for_precision(*module);
    inline_from_the_leaves(*module);
    result.output = compilation.emit(*module);
    result.inputs = compilation.inputs();
    return result;
  }
}

}  // namespace opforge::internal
