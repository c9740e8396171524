#include "builder/inspect/host/registration.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

namespace opforge::internal {

std::vector<Registered> take_registration(llvm::Module& module) {
  std::vector<Registered> all;
  if (llvm::Function* function = module.getFunction("__cuda_register_globals")) {
    // __cudaRegisterFunction and __cudaRegisterVar both begin with a handle, these two, and more.
    for (llvm::Instruction& instruction : llvm::instructions(*function)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      llvm::StringRef symbol;
      if (call != nullptr && call->arg_size() > 2 &&
          llvm::getConstantStringInfo(call->getArgOperand(2), symbol)) {
        all.push_back({llvm::cast<llvm::GlobalValue>(call->getArgOperand(1)->stripPointerCasts()),
                       symbol.str()});
      }
    }
  }
  if (llvm::Function* constructor = module.getFunction("__cuda_module_ctor")) {
    constructor->dropAllReferences();
    llvm::IRBuilder<>(llvm::BasicBlock::Create(module.getContext(), "", constructor))
        .CreateRetVoid();
  }
  for (const char* name : {"__cuda_register_globals", "__cuda_module_dtor", "__cuda_gpubin_handle",
                           "__cuda_fatbin_wrapper"}) {
    if (llvm::GlobalValue* value = module.getNamedValue(name);
        value != nullptr && value->use_empty()) {
      value->eraseFromParent();
    }
  }
  for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
    variable.removeDeadConstantUsers();
    if (variable.hasPrivateLinkage() && variable.use_empty()) {
      variable.eraseFromParent();
    }
  }
  return all;
}

void list_for_module(llvm::Module& module, const std::string& unit,
                     const std::vector<Registered>& all) {
  if (all.empty()) {
    return;
  }
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Constant* id = builder.CreateGlobalString(unit, "", 0, &module);
  std::vector<llvm::Constant*> words;
  for (const auto& [value, symbol] : all) {
    words.insert(words.end(), {value, id, builder.CreateGlobalString(symbol, "", 0, &module)});
  }
  auto* type = llvm::ArrayType::get(builder.getPtrTy(), words.size());
  auto* table = new llvm::GlobalVariable(module, type, /*isConstant=*/false,
                                         llvm::GlobalValue::PrivateLinkage,
                                         llvm::ConstantArray::get(type, words), "opforge_listed");
  table->setSection("opforge_instances");
  table->setAlignment(llvm::Align(sizeof(void*)));
  llvm::appendToUsed(module, {table});
}

}  // namespace opforge::internal
