#pragma once

#include <string_view>

#include "builder/compile/artifact.hpp"

namespace opforge::internal {

/// Fills in the parameter sizes and the thread bound of `artifact.symbol` from its PTX. The driver
/// could tell them only from CUDA 12.4 on, and only where there is a GPU.
void read_signature(std::string_view ptx, Artifact& artifact);

/// Fills in the registers, stack and spills of `artifact.symbol` from what `ptxas -v` logged.
void read_resources(std::string_view log, Artifact& artifact);

}  // namespace opforge::internal
