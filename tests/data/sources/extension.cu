// A PyTorch extension: dispatch macros, pybind11, and kernels for three precisions.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <vector>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda() && x.is_contiguous(), #x " must be contiguous")

#if TORCH_CHECK_VERSION(2, 1)
using Guard = c10::cuda::OptionalCUDAGuard;
#endif

namespace {

constexpr int kThreads = 128;

template <typename T> struct Convert;
template <> struct Convert<float> {
  static constexpr auto kind = at::kFloat;
  static __device__ float up(float v) { return v; }
  static __device__ float down(float v) { return v; }
};
template <> struct Convert<__half> {
  static constexpr auto kind = at::kHalf;
  static __device__ float up(__half v) { return __half2float(v); }
  static __device__ __half down(float v) { return __float2half(v); }
};
template <> struct Convert<__nv_bfloat16> {
  static __device__ float up(__nv_bfloat16 v) { return __bfloat162float(v); }
  static __device__ __nv_bfloat16 down(float v) { return __float2bfloat16(v); }
};
template <> struct Convert<c10::complex<float>> {
  static __device__ float up(c10::complex<float> v) { return v.real(); }
};

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int offset = 16; offset > 0; offset >>= 1) value += __shfl_xor_sync(0xffffffff, value, offset);
  return value;
}

template <typename T, int THREADS = kThreads>
__global__ void __launch_bounds__(THREADS)
rms_norm(T* __restrict__ out, const T* __restrict__ x, const T* __restrict__ weight, int64_t width, float eps) {
  __shared__ float partial[THREADS / 32];
  const T* row = x + blockIdx.x * width;
  float squares = 0.f;
  for (int64_t i = threadIdx.x; i < width; i += THREADS) squares += Convert<T>::up(row[i]) * Convert<T>::up(row[i]);
  squares = warp_sum(squares);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = 0.f;
  for (float each : partial) squares += each;
  const float scale = rsqrtf(squares / width + eps);
  for (int64_t i = threadIdx.x; i < width; i += THREADS)
    out[blockIdx.x * width + i] = Convert<T>::down(Convert<T>::up(row[i]) * scale * Convert<T>::up(weight[i]));
}

// With __half, each of these mixed operations would be ambiguous.
template <typename scalar_t>
__global__ void leaky(scalar_t* x, float slope, int count) {
  using acc_t = at::acc_type<scalar_t, true>;
  CUDA_KERNEL_LOOP(i, count) {
    const acc_t scaled = x[i] * slope;
    x[i] = x[i] > 0 ? x[i] : static_cast<scalar_t>(scaled);
  }
}

template <typename T>
void launch_norm(at::Tensor& out, const at::Tensor& x, const at::Tensor& weight, double eps) {
  const auto sizes = x.sizes().vec();
  rms_norm<T><<<x.size(0), kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
      reinterpret_cast<T*>(out.data_ptr()), reinterpret_cast<const T*>(x.data_ptr()),
      reinterpret_cast<const T*>(weight.data_ptr()), sizes.back(), eps);
}

}  // namespace

torch::Tensor norm(torch::Tensor x, torch::Tensor weight, double eps) {
  CHECK_INPUT(x);
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto out = torch::empty_like(x);
  switch (x.scalar_type()) {
    case at::ScalarType::Half: launch_norm<__half>(out, x, weight, eps); break;
    case at::ScalarType::BFloat16: launch_norm<nv_bfloat16>(out, x, weight, eps); break;
    default: launch_norm<float>(out, x, weight, eps);
  }
  return out;
}

void leaky_(torch::Tensor x, double slope) {
  const int blocks = std::min<int64_t>(1024, (x.numel() + kThreads - 1) / kThreads);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "leaky", ([&] {
    leaky<scalar_t><<<blocks, kThreads>>>(x.data_ptr<scalar_t>(), slope, x.numel());
  }));
}

TORCH_LIBRARY(mine, m) { m.def("norm", &norm); }
REGISTER_SOMETHING(norm, 3)

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("norm", &norm, "RMS norm", py::arg("x"), py::arg("weight"), py::arg("eps") = 1e-6);
  m.def("leaky_", [](torch::Tensor x, double slope) { leaky_(x, slope); });
}
