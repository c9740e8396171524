#pragma once

// What NVRTC and the generated prelude declare, so that clang-tidy can read a kernel with no CUDA
// toolkit. Add a function here when a kernel first uses it.

// NOLINTBEGIN
#define OPFORGE_INSPECTING
#include "builder/inspect/stubs/device.cuh"

#undef __global__
#undef __device__
#undef __host__
#undef __constant__
#undef __shared__
#undef __launch_bounds__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

#define OPFORGE_SM (__CUDA_ARCH__ / 10)
#define OPFORGE_HAS_BF16 (OPFORGE_SM >= 80)
#define OPFORGE_HAS_CP_ASYNC (OPFORGE_SM >= 80)
#define OPFORGE_HAS_TMA (OPFORGE_SM >= 90)
#define OPFORGE_HAS_WGMMA (OPFORGE_SM == 90)

using int64_t = long long;

struct BuiltinIndex {
  unsigned x, y, z;
};
extern const __device__ BuiltinIndex threadIdx, blockIdx, blockDim, gridDim;

extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = nullptr);

__device__ float __uint_as_float(unsigned);
__device__ int __ffs(int), __popc(unsigned);
__device__ unsigned __float_as_uint(float);
__device__ int __float2int_rn(float);
__device__ unsigned __float2uint_rn(float), __float2uint_ru(float);
template <typename T>
__device__ T __shfl_xor_sync(unsigned, T, int);
__device__ unsigned __reduce_max_sync(unsigned, unsigned), umax(unsigned, unsigned);
__device__ unsigned umin(unsigned, unsigned), __umulhi(unsigned, unsigned);
template <typename T>
__device__ T __ldcs(const T*);
template <typename T>
__device__ T __ldcg(const T*);
template <typename T>
__device__ T __ldg(const T*);
template <typename T>
__device__ T __shfl_up_sync(unsigned, T, unsigned);
template <typename T>
__device__ void __stcs(T*, T);
__device__ void __threadfence();
__device__ unsigned atomicCAS(unsigned*, unsigned, unsigned);
__device__ void* memcpy(void*, const void*, size_t);
__device__ long long min(long long, long long);
__device__ long long max(long long, long long);
__device__ int min(int, int), max(int, int);
__device__ unsigned min(unsigned, unsigned), max(unsigned, unsigned);
__device__ unsigned atomicInc(unsigned*, unsigned), atomicOr(unsigned*, unsigned);
__device__ unsigned atomicAdd(unsigned*, unsigned), atomicMax(unsigned*, unsigned);
__device__ unsigned long long __umul64hi(unsigned long long, unsigned long long);
template <typename T>
__device__ T __shfl_sync(unsigned, T, int, int = 32);
__device__ unsigned __ballot_sync(unsigned, bool), __byte_perm(unsigned, unsigned, unsigned);
__device__ bool __all_sync(unsigned, bool), __any_sync(unsigned, bool);
__device__ void __nanosleep(unsigned);
__device__ float __cosf(float), __sinf(float);
__device__ void __syncwarp(unsigned = ~0U);
__device__ size_t __cvta_generic_to_shared(const void*);
__device__ float __fdividef(float, float), __fmul_rn(float, float), __log2f(float);
__device__ float __fmaf_rn(float, float, float), __frcp_rn(float), __expf(float), erff(float);

__device__ unsigned long long atomicAdd(unsigned long long*, unsigned long long),
    atomicMax(unsigned long long*, unsigned long long);
__device__ double __longlong_as_double(long long), fabs(double);
__device__ bool isnan(double), isfinite(double);
__device__ bool isinf(float), isnan(float), isfinite(float);
__device__ float __saturatef(float), ceilf(float), cosf(float), exp10f(float), exp2f(float),
    expf(float), expm1f(float), fabsf(float), floorf(float), log10f(float), log1pf(float),
    log2f(float), logf(float), rintf(float), rsqrtf(float), sinf(float), sqrtf(float), tanhf(float),
    truncf(float);
__device__ float copysignf(float, float), fmaxf(float, float), fminf(float, float);
__device__ float fmaf(float, float, float);
// NOLINTEND
