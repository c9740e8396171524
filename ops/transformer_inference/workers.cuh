#pragma once

#include "ops/device/dynamic_shared.cuh"
#include "ops/device/reduce.cuh"
#include "ops/transformer_inference/arguments.hpp"
#include "ops/transformer_inference/instructions.cuh"

// The workers are a block's first `worker_threads` threads.

namespace opforge::decoder {

using device::warp_threads;

__device__ inline int warp_index() {
  return thread_index() / warp_threads;
}

template <int Barrier, int Warps>
__device__ void sync_warps() {
  __syncwarp();
  asm volatile("bar.sync %0, %1;" ::"n"(Barrier), "n"(Warps * warp_threads) : "memory");
}
__device__ inline void sync_workers() {
  sync_warps<1, worker_warps>();
}
/// In `step`, the workers meet the writers before a phase, and after each tile or the phase.
__device__ inline void sync_workers_and_writers() {
  sync_warps<2, worker_warps + writer_warps>();
}

/// Of a phase's tiles, items or rows. The block's later ones follow at the distance of the grid.
__device__ inline int first_own(const Phase& phase) {
  const int first = static_cast<int>(blockIdx.x) - phase.first_block;
  return first < 0 ? first + static_cast<int>(gridDim.x) : first;
}

/// For numbers from 0 to 2^20. It takes a fifth of the instructions of `/`.
__device__ inline int small_quotient(int number, int divisor) {
  return static_cast<int>(
      __fdividef(static_cast<float>(number) + 0.5F, static_cast<float>(divisor)));
}

}  // namespace opforge::decoder
