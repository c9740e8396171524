#pragma once

// What NVRTC and the generated prelude declare, so that clang-tidy can read a kernel with no CUDA
// toolkit. Add a function here when a kernel first uses it.

// NOLINTBEGIN
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

#define OPFORGE_SM (__CUDA_ARCH__ / 10)
#define OPFORGE_HAS_BF16 (OPFORGE_SM >= 80)

struct BuiltinIndex {
  unsigned x, y, z;
};
extern const __device__ BuiltinIndex threadIdx, blockIdx, blockDim, gridDim;

__device__ float __uint_as_float(unsigned);
__device__ unsigned __float_as_uint(float);
__device__ float __shfl_xor_sync(unsigned, float, int);
__device__ float fmaxf(float, float);
__device__ float fminf(float, float);
__device__ float expm1f(float);
__device__ float rsqrtf(float);
__device__ float sqrtf(float);
__device__ long long min(long long, long long);
__device__ long long max(long long, long long);
// NOLINTEND
