#pragma once

#include "ops/transformer_inference/workers.cuh"

namespace opforge::decoder {

inline constexpr unsigned last_key = (1U << 24) - 1;

__device__ inline unsigned sum_of_lanes(unsigned value) {
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2) {
    value += __shfl_xor_sync(device::all_lanes, value, distance);
  }
  return value;
}

__device__ inline unsigned sum_of_earlier_lanes(unsigned value) {
  unsigned sum = value;
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2) {
    const unsigned earlier = __shfl_up_sync(device::all_lanes, sum, distance);
    sum += lane_index() >= distance ? earlier : 0;
  }
  return sum - value;
}

/// The least key at which the weights of all keys so far reach `target_for(their total)`, or else
/// `last_key`. It finds a byte at a time, with no sort. The weights are integers, so the order of
/// the atomics does not matter.
///
/// `for_each(add)` calls `add(key, weight)` for the thread's items. Every thread calls this.
template <typename TargetFor, typename ForEach>
__device__ unsigned select(const TargetFor& target_for, const ForEach& for_each) {
  constexpr int own_bins = 256 / warp_threads;
  __shared__ unsigned bins[256];
  unsigned found = 0;
  unsigned missing = 0;
#pragma unroll 1
  for (int shift = 16; shift >= 0; shift -= 8) {
    __syncthreads();
    if (threadIdx.x < 256) {
      bins[threadIdx.x] = 0;
    }
    __syncthreads();
    for_each([&](unsigned key, unsigned weight) {
      if (key >> shift >> 8 == found && weight > 0) {
        atomicAdd(&bins[key >> shift & 255], weight);
      }
    });
    __syncthreads();
    unsigned sums[own_bins];
#pragma unroll
    for (int at = 0; at < own_bins; ++at) {
      sums[at] = bins[lane_index() * own_bins + at] + (at > 0 ? sums[at - 1] : 0);
    }
    if (shift == 16) {
      missing = target_for(sum_of_lanes(sums[own_bins - 1]));
    }
    const unsigned before = sum_of_earlier_lanes(sums[own_bins - 1]);
    unsigned short_bins = 0;
    unsigned passed = 0;
#pragma unroll
    for (const unsigned sum : sums) {
      if (before + sum < missing) {
        ++short_bins;
        passed = sum;
      }
    }
    const unsigned bin = sum_of_lanes(short_bins);
    if (bin == 256) {
      return last_key;
    }
    found = found << 8 | bin;
    missing -= sum_of_lanes(passed);
  }
  return found;
}

}  // namespace opforge::decoder
