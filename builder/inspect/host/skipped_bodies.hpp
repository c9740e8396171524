#pragma once

#include <clang/AST/ASTConsumer.h>
#include <clang/CodeGen/ModuleBuilder.h>

#include "builder/extension/host_job.hpp"

namespace opforge::internal {

/// Tells the parser to skip the bodies in the job's unread headers, and those of the GPU's
/// functions. nvcc does not check the latter when it compiles for the host, and sources rely on
/// that.
std::unique_ptr<clang::ASTConsumer> skip_bodies(const HostJob& job);

/// A function for the host that the module needs and whose body was skipped. Empty if there is
/// none.
std::string missing_body(const llvm::Module& module, clang::CodeGenerator& generator);

}  // namespace opforge::internal
