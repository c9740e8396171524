#pragma once

// The warp functions of <ATen/cuda/DeviceUtils.cuh>.

#include "prelude/torch/declared.cuh"

#ifndef OPFORGE_INSPECTING
__device__ __forceinline__ unsigned ACTIVE_MASK() {
  return __activemask();
}
__device__ __forceinline__ void WARP_SYNC(unsigned mask = ~0U) {
  __syncwarp(mask);
}
__device__ __forceinline__ unsigned WARP_BALLOT(int predicate, unsigned mask = ~0U) {
  return __ballot_sync(mask, predicate);
}

namespace opforge_prelude {

/// c10::Half converts to both float and __half, which would make a shuffle ambiguous.
template <class T>
struct Shuffled {
  using Type = T;
};
template <>
struct Shuffled<c10::Half> {
  using Type = float;
};

}  // namespace opforge_prelude

#define OPFORGE_SHUFFLE(name, intrinsic, Lane)                                               \
  template <class T>                                                                         \
  __device__ __forceinline__ T name(T value, Lane lane, int width = warpSize,                \
                                    unsigned mask = ~0U) {                                   \
    return intrinsic(mask, typename opforge_prelude::Shuffled<T>::Type(value), lane, width); \
  }
OPFORGE_SHUFFLE(WARP_SHFL, __shfl_sync, int)
OPFORGE_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
OPFORGE_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
OPFORGE_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)
#undef OPFORGE_SHUFFLE

template <class T>
__device__ __forceinline__ c10::complex<T> WARP_SHFL_DOWN(c10::complex<T> value, unsigned distance,
                                                          int width = warpSize,
                                                          unsigned mask = ~0U) {
  return c10::complex<T>(WARP_SHFL_DOWN(value.real_, distance, width, mask),
                         WARP_SHFL_DOWN(value.imag_, distance, width, mask));
}

template <class T>
__device__ __forceinline__ T doLdg(const T* source) {
  return __ldg(source);
}
#endif
