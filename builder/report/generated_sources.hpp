#pragma once

#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// What NVRTC starts from, for each target and each of `kernels`, or else each variant. For a .cu
/// file that is followed by what the inspector leaves of the user's files.
Strings generated_sources(Resolver& resolver, const OpSource& op, const Strings& kernels,
                          const Targets& targets);

}  // namespace opforge::internal
