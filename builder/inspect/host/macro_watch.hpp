#pragma once

#include <clang/Lex/Preprocessor.h>

#include <set>

#include "builder/extension/host_job.hpp"

namespace opforge::internal {

/// Adds the name of every macro that a condition asks about.
void collect_tested_macros(clang::Preprocessor& preprocessor, std::set<std::string>& tested);

/// Gives the user's files nvcc's macros, which would mislead NVIDIA's headers and PyTorch's. It
/// refuses `__managed__`, which Clang would ignore. If the user's files set a macro that the
/// precompiled header tested, it says so in `result` and ends the compile.
void watch_users_files(clang::Preprocessor& preprocessor, const HostJob& job, HostResult& result);

}  // namespace opforge::internal
