#pragma once

#include <llvm/IR/Module.h>

#include <string>
#include <vector>

namespace opforge::internal {

/// A kernel or a variable that host code can name.
struct Registered {
  /// What stands for it on the host.
  llvm::GlobalValue* value = nullptr;
  /// Its name on the GPU.
  std::string symbol;
};

/// Takes out the code with which Clang would tell CUDA's runtime of them, and returns them.
std::vector<Registered> take_registration(llvm::Module& module);

/// Lists them where builder/extension/module/calls.cpp looks.
void list_for_module(llvm::Module& module, const std::string& unit,
                     const std::vector<Registered>& all);

}  // namespace opforge::internal
