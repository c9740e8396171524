#pragma once

#include <optional>
#include <string_view>

#include "builder/compile/artifact.hpp"

namespace opforge::internal {

/// How many of a kernel's blocks one multiprocessor holds at once. CUDA's own answer needs the GPU.
struct Occupancy {
  /// 0 if the kernel cannot be launched so.
  int blocks = 0;
  /// Of the warps that the multiprocessor could hold.
  double share = 0;
  /// `threads`, `blocks`, `registers` or `shared memory`.
  std::string_view limit;
};

/// Nothing for an architecture whose limits are not known.
std::optional<Occupancy> occupancy_of(const Resources& kernel, int sm, int block_threads,
                                      int dynamic_shared_bytes);

}  // namespace opforge::internal
