#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "builder/probe/cuda_version.hpp"
#include "support/text.hpp"

namespace opforge::internal {

/// A GPU to find code for. One that is only asked about has just its `sm`.
struct Gpu {
  /// The compute capability, as 10 * major + minor.
  int sm = 0;
  std::optional<CudaVersion> driver;
  std::string name;
  std::uint64_t memory_bytes = 0;
};

/// The GPUs that the driver shows, by ordinal. The driver alone reads CUDA_VISIBLE_DEVICES.
struct GpuList {
  std::vector<Gpu> gpus;
  std::optional<CudaVersion> driver;
  /// The cause and the remedy, if there is no GPU.
  std::string problem;
};

/// Starts CUDA in this process.
Gpu describe_gpu(int ordinal);

/// Never throws, and never starts CUDA in this process.
GpuList list_gpus();

/// The helper's half of `list_gpus`. It starts CUDA.
Strings answer_list_gpus();

}  // namespace opforge::internal
