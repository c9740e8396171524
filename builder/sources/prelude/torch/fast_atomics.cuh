#pragma once

// at::native::fastAtomicAdd. A GPU adds a pair of 16-bit floats faster than a single one, so an
// element is added together with a zero for its neighbour.

#include "prelude/torch/atomics.cuh"

#ifndef OPFORGE_INSPECTING
namespace opforge_prelude {

/// False if the target has no such instruction for `T`.
template <class T>
__device__ bool add_pair(T* /*pair*/, unsigned /*bits*/) {
  return false;
}
#if __CUDA_ARCH__ >= 700
__device__ inline bool add_pair(c10::Half* pair, unsigned bits) {
  asm volatile("red.add.noftz.f16x2 [%0], %1;" : : "l"(pair), "r"(bits) : "memory");
  return true;
}
#endif
#if __CUDA_ARCH__ >= 900
__device__ inline bool add_pair(c10::BFloat16* pair, unsigned bits) {
  asm volatile("red.add.noftz.bf16x2 [%0], %1;" : : "l"(pair), "r"(bits) : "memory");
  return true;
}
#endif

template <class T>
__device__ unsigned bits_of(T /*value*/) {
  return 0;
}
__device__ inline unsigned bits_of(c10::Half value) {
  return value.x;
}
__device__ inline unsigned bits_of(c10::BFloat16 value) {
  return value.x;
}

}  // namespace opforge_prelude

namespace at {
namespace native {

template <class T, class Index>
__device__ __forceinline__ void fastSpecializedAtomicAdd(T* tensor, Index index, Index count,
                                                         T value) {
  T* const target = tensor + index;
  const bool is_first = reinterpret_cast<size_t>(target) % 4 == 0;
  const bool has_neighbour = is_first ? index < count - 1 : index > 0;
  const unsigned bits = opforge_prelude::bits_of(value) << (is_first ? 0 : 16);
  if (!has_neighbour || !opforge_prelude::add_pair(is_first ? target : target - 1, bits)) {
    gpuAtomicAddNoReturn(target, value);
  }
}

template <class T, class Index>
__device__ __forceinline__ void fastAtomicAdd(T* tensor, Index index, Index count, T value,
                                              bool is_fast) {
  if (is_fast) {
    fastSpecializedAtomicAdd(tensor, index, count, value);
  } else {
    gpuAtomicAddNoReturn(tensor + index, value);
  }
}

}  // namespace native
}  // namespace at
#endif
