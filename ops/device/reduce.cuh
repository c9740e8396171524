#pragma once

namespace opforge::device {

constexpr int warp_threads = 32;

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffffU, value, distance);
  }
  return value;
}

__device__ inline float warp_max(float value) {
#pragma unroll
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

/// Replaces each value, in thread 0, by its sum over a block of `Threads`. The order of the
/// additions is fixed, so the result repeats. Every thread calls it, once in a kernel.
template <int Threads, int Count>
__device__ void block_sum(float (&values)[Count]) {
  constexpr int warps = Threads / warp_threads;
  __shared__ float by_warp[Count][warps];
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    values[i] = warp_sum(values[i]);
    if (threadIdx.x % warp_threads == 0) {
      by_warp[i][threadIdx.x / warp_threads] = values[i];
    }
  }
  __syncthreads();
  if (threadIdx.x < warp_threads) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = warp_sum(threadIdx.x < warps ? by_warp[i][threadIdx.x] : 0.0F);
    }
  }
}

}  // namespace opforge::device
