#pragma once

#include "builder/extension/kit.hpp"

namespace opforge::internal {

/// A folder to give as CUDA_HOME to a setup.py that looks for a toolkit. It has links to the kit's
/// headers and libraries, and a `bin/nvcc` that only tells its release. No build reads from it.
Path make_stand_in(const Kit& kit);

}  // namespace opforge::internal
