#pragma once

#include "builder/report/occupancy.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// The launch that occupancy is worked out for, and what else to show.
struct UsageOptions {
  /// With 0, each kernel's `__launch_bounds__`, or else 256.
  int block_threads = 0;
  int dynamic_shared_bytes = 0;
  bool with_ptx = false;
};

/// What one kernel takes on one target.
struct KernelUsage {
  std::string name;
  /// Nothing for a PTX target, which the driver assembles.
  std::optional<Resources> resources;
  int block_threads = 0;
  std::optional<Occupancy> occupancy;
  /// An extension's kernels may be compiled together. Then the first has the PTX of all.
  std::string ptx;
};

/// For each kernel that was built. It compiles again only for what their artifacts do not tell.
std::vector<KernelUsage> usage_of(Resolver& resolver,
                                  const std::vector<std::pair<Request, Artifact>>& built,
                                  const UsageOptions& options);

}  // namespace opforge::internal
