#pragma once

// PyTorch's macros for attributes, launch bounds, grid-stride loops and assertions.

#include "prelude/c_types.cuh"

#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
// NVRTC refuses a function that is `__host__` alone.
#define C10_HOST
#define C10_HIP_HOST_DEVICE
#define C10_ALWAYS_INLINE __forceinline__
#define C10_NOINLINE __attribute__((noinline))
#define C10_RESTRICT __restrict__
#define C10_UNUSED __attribute__((unused))
#define C10_LIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 1))
#define C10_UNLIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 0))
#define __ubsan_ignore_float_divide_by_zero__
#define __ubsan_ignore_undefined__

#define C10_WARP_SIZE 32
#define C10_WARP_SIZE_STATIC 32
// PyTorch lowers a bound that the GPU cannot meet.
#define C10_MAX_THREADS_PER_BLOCK(threads) (opforge_prelude::block_bound(threads))
#define C10_MIN_BLOCKS_PER_SM(threads, blocks) (opforge_prelude::resident_blocks(threads, blocks))
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(C10_MAX_THREADS_PER_BLOCK(threads))
#define C10_LAUNCH_BOUNDS_2(threads, blocks) \
  __launch_bounds__(C10_MAX_THREADS_PER_BLOCK(threads), C10_MIN_BLOCKS_PER_SM(threads, blocks))

// The loop counts in 64 bits, and its index has the type that is asked for.
#define CUDA_KERNEL_LOOP_TYPE(index, count, Index)                                          \
  for (int64_t __next = int64_t(blockIdx.x) * blockDim.x + threadIdx.x, __once = 1; __once; \
       __once = 0)                                                                          \
    for (Index index = __next; __next < (count); index = __next += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(index, count) CUDA_KERNEL_LOOP_TYPE(index, count, int)

// Unlike `assert`, these hold under NDEBUG.
#define CUDA_KERNEL_ASSERT_MSG(condition, message)          \
  if (!(condition)) {                                       \
    __assertfail(message, __FILE__, __LINE__, __func__, 1); \
  }
#define CUDA_KERNEL_ASSERT(condition) CUDA_KERNEL_ASSERT_MSG(condition, #condition)

namespace opforge_prelude {

__device__ constexpr unsigned block_bound(unsigned threads) {
  return threads <= 1024 ? threads : 256;
}

__device__ constexpr unsigned resident_blocks(unsigned threads, unsigned blocks) {
  constexpr int arch = __CUDA_ARCH__;
  constexpr bool is_small = arch == 860 || arch == 870 || arch == 890 || arch == 1200;
  constexpr unsigned usual = is_small ? 1536 : 2048;
  constexpr unsigned most = arch == 750 ? 1024 : usual;
  return threads * blocks <= most ? blocks : (most + threads - 1) / threads;
}

}  // namespace opforge_prelude
