#pragma once

#include <clang/AST/ASTConsumer.h>
#include <clang/CodeGen/ModuleBuilder.h>

#include "support/text.hpp"

namespace opforge::internal {

/// Tells the parser to skip the bodies of the GPU's functions, and of all functions in a header
/// whose path has one of these parts. nvcc does not check the former when it compiles for the host,
/// and sources rely on that.
std::unique_ptr<clang::ASTConsumer> skip_bodies(const Strings& unread_headers);

/// A function for the host that the module needs and whose body was skipped. Empty if there is none.
std::string missing_body(const llvm::Module& module, clang::CodeGenerator& generator);

}  // namespace opforge::internal
