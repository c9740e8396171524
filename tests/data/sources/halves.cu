// Half-precision arithmetic that old targets, and PyTorch's flags, take away.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename Pair>
__global__ void normalize(Pair* out, const Pair* x, const Pair* y) {
  const int i = threadIdx.x;
  const Pair squares = x[i] * x[i] + y[i] * y[i];
  out[i] = x[i] * h2rsqrt(squares);
}

template <typename T>
__global__ void blend(T* out, const T* x, const T* y) {
  const int i = threadIdx.x;
  T value = __hfma(x[i], y[i], __hneg(x[i]));
  value += __hgt(x[i], y[i]) ? hsqrt(__habs(x[i])) : __hmax(x[i], y[i]);
  out[i] = value;
}

template __global__ void normalize(__half2*, const __half2*, const __half2*);
template __global__ void normalize(__nv_bfloat162*, const __nv_bfloat162*, const __nv_bfloat162*);
template __global__ void blend(half*, const half*, const half*);
template __global__ void blend(nv_bfloat16*, const nv_bfloat16*, const nv_bfloat16*);
