#pragma once

#include "builder/extension/kit.hpp"

namespace opforge::internal {

/// GCC's flags for a link, as Clang's. CUDA's libraries are named by their files, since pip's
/// packages have no `libcudart.so`.
Strings link_flags_for(const Strings& given, const Kit& kit);

/// Those that send the runtime's calls to module/calls.cpp.
Strings wrapping_flags();

}  // namespace opforge::internal
