#pragma once

// The seed and offset that PyTorch's generator hands to a kernel.

#include "prelude/c_types.cuh"
#include "prelude/torch/namespaces.cuh"
#include "prelude/tuple.cuh"

namespace at {

/// While a CUDA graph is captured, the seed and the graph's first offset are in device memory.
struct PhiloxCudaState {
  union Payload {
    uint64_t val;
    int64_t* ptr;
  };

  Payload seed_{};
  Payload offset_{};
#if OPFORGE_TORCH_RELEASE >= 210
  uint64_t offset_intragraph_ = 0;
#else
  uint32_t offset_intragraph_ = 0;
#endif
  bool captured_ = false;
};

namespace cuda {
namespace philox {

__device__ __forceinline__ std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState state) {
  if (state.captured_) {
    return std::make_tuple(uint64_t(*state.seed_.ptr),
                           uint64_t(*state.offset_.ptr + state.offset_intragraph_));
  }
  return std::make_tuple(state.seed_.val, state.offset_.val);
}

}  // namespace philox
}  // namespace cuda
}  // namespace at
