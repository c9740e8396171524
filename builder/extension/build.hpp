#pragma once

#include "builder/probe/cuda_version.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// What PyTorch would have had GCC and nvcc do.
struct ExtensionPlan {
  struct Source {
    Path path;
    bool is_cuda = false;
    /// nvcc's for a CUDA file, and else GCC's.
    Strings flags;
  };

  std::string name;
  /// What relative paths start from.
  Path folder;
  std::vector<Source> sources;
  /// Those that follow the objects.
  Strings link_flags;
  Path output;
  /// PyTorch's release of CUDA, if the extension uses CUDA.
  std::optional<CudaVersion> cuda;
  bool verbose = false;
};

/// Writes the plan's output, unless it is there already. Of all processes that ask, one builds it.
void build_extension(Resolver& resolver, ExtensionPlan plan);

}  // namespace opforge::internal
