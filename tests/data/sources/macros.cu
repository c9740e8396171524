// Kernels that macros write together with their launchers, and code that differs by target.
#include <cuda_runtime.h>
#include <stdint.h>

#define UNROLL _Pragma("unroll")
#define DEFINE_OP(name, expression)                                            \
  __global__ void name##_kernel(float* x, uint32_t n) {                        \
    UNROLL for (uint32_t i = 0; i < 4; ++i) if (i < n) x[i] = expression;      \
  }                                                                            \
  void name(float* x, uint32_t n, cudaStream_t stream) {                       \
    name##_kernel<<<1, 1, 0, stream>>>(x, n);                                  \
  }

DEFINE_OP(twice, 2 * x[i])
DEFINE_OP(square,
          x[i] * x[i])

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
__device__ double atomicAdd(double* address, double value) {
  unsigned long long* word = (unsigned long long*)address;
  unsigned long long seen = *word, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(word, assumed, __double_as_longlong(value + __longlong_as_double(assumed)));
  } while (seen != assumed);
  return __longlong_as_double(seen);
}
#endif

__device__ unsigned by_shuffles(unsigned value) {
  for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
  return value;
}

__host__ __device__ int arch() {
#ifdef __CUDA_ARCH__
  return __CUDA_ARCH__;
#else
  throw std::runtime_error("not on the host");
#endif
}

__global__ void tally(double* total, int* built_for) {
#if __CUDA_ARCH__ >= 800 && CUDA_VERSION >= 11000
  const unsigned sum = __reduce_add_sync(~0u, threadIdx.x);
#else
  const unsigned sum = by_shuffles(threadIdx.x);
#endif
  atomicAdd(total, double(sum));
  *built_for = arch();
}

#if __CUDA_ARCH__ < 700
__global__ void only_before_volta(int* flag) { *flag = 1; }
#endif
