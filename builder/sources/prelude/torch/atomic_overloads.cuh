#pragma once

// What <ATen/cuda/Atomic.cuh> adds to CUDA's atomicAdd. A source without it may declare these
// itself.

#include "prelude/torch/atomics.cuh"

#ifndef OPFORGE_INSPECTING
#define OPFORGE_ATOMIC_ADD(T)                            \
  __device__ inline auto atomicAdd(T* target, T value) { \
    return gpuAtomicAdd(target, value);                  \
  }
OPFORGE_ATOMIC_ADD(bool)
OPFORGE_ATOMIC_ADD(uint8_t)
OPFORGE_ATOMIC_ADD(int8_t)
OPFORGE_ATOMIC_ADD(int16_t)
OPFORGE_ATOMIC_ADD(int64_t)
OPFORGE_ATOMIC_ADD(c10::Half)
OPFORGE_ATOMIC_ADD(c10::BFloat16)
#if __CUDA_ARCH__ < 600
OPFORGE_ATOMIC_ADD(double)
#endif
#undef OPFORGE_ATOMIC_ADD
#endif
