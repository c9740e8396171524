#pragma once

#include <string>
#include <utility>
#include <vector>

#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// Which half-precision operations a user's source can use on one target.
struct HalfSupport {
  /// Each operation's name, and whether it compiles. Empty if `problem` is not.
  std::vector<std::pair<std::string, bool>> operations;
  /// Why that could not be found out.
  std::string problem;
};

/// Finds out by trial compiles, since the answer depends on the target, the release of the CUDA
/// headers and the defines together. The answer is cached under all three and the NVRTC.
HalfSupport probe_half_support(Resolver& resolver, const Target& target, const NvrtcInstall& nvrtc,
                               const Strings& defines, Compiler& compiler);

}  // namespace opforge::internal
