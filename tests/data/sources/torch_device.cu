// PyTorch's device code, as extensions use it. nvcc compiles this with the real headers.
#include <ATen/AccumulateType.h>
#include <ATen/NumericUtils.h>
#include <ATen/ceil_div.h>
#include <ATen/core/TensorAccessor.h>
#include <ATen/cuda/PhiloxCudaState.h>
#include <c10/core/ScalarType.h>
#include <c10/cuda/CUDAMathCompat.h>
#include <c10/util/complex.h>

#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/DeviceUtils.cuh>
#include <ATen/cuda/detail/TensorInfo.cuh>
#include <ATen/cuda/detail/UnpackRaw.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>
#include <ATen/native/cuda/block_reduce.cuh>
#include <cstddef>
#include <type_traits>

using std::is_same_v;

template <class T>
using Matrix = at::PackedTensorAccessor32<T, 2, at::RestrictPtrTraits>;

template <class T>
__global__ void transpose(const Matrix<T> from, Matrix<T> to) {
  static_assert(sizeof(from) == 24 && sizeof(at::PackedTensorAccessor64<T, 3>) == 56);
  const auto row = from[blockIdx.x];
  for (int column = threadIdx.x; column < row.size(0); column += blockDim.x) {
    to[column][blockIdx.x] = row[column];
  }
}
template __global__ void transpose<at::Half>(Matrix<at::Half>, Matrix<at::Half>);

using Info = at::cuda::detail::TensorInfo<float, int>;

__global__ void flatten(const Info from, float* to) {
  static_assert(sizeof(Info) == 216 && offsetof(Info, strides) == 108 && offsetof(Info, dims) == 208);
  to[threadIdx.x] = from.data[at::cuda::detail::IndexToOffset<float, int, -1>::get(threadIdx.x, from)];
}

__global__ void complex_algebra(const float* pairs, float* results) {
  using Complex = c10::complex<float>;
  static_assert(alignof(Complex) == 8 && alignof(c10::complex<double>) == 16);
  static_assert(sizeof(c10::complex<at::Half>) == 4 && c10::is_complex<Complex>::value);
  const Complex z = reinterpret_cast<const Complex*>(pairs)[2 * threadIdx.x];
  const Complex w = reinterpret_cast<const Complex*>(pairs)[2 * threadIdx.x + 1];
  Complex* out = reinterpret_cast<Complex*>(results) + 5 * threadIdx.x;
  out[0] = z * w + 2.0f;
  out[1] = z / w;
  out[2] = 1.0f - std::conj(z) * std::abs(w);
  out[3] = std::exp(z);
  out[4] = Complex(std::sqrt(c10::complex<double>(w)));
}

template <class T>
__global__ void narrow(const float* from, uint8_t* bits, float* back) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  bits[at] = T(from[at]).x;
  back[at] = T(at % 256, T::from_bits());
}
template __global__ void narrow<c10::Float8_e4m3fn>(const float*, uint8_t*, float*);
template __global__ void narrow<c10::Float8_e4m3fnuz>(const float*, uint8_t*, float*);
template __global__ void narrow<c10::Float8_e5m2>(const float*, uint8_t*, float*);
template __global__ void narrow<c10::Float8_e5m2fnuz>(const float*, uint8_t*, float*);

__global__ void seeds(at::PhiloxCudaState state, int64_t* out) {
  static_assert(sizeof(state) == 32 && offsetof(at::PhiloxCudaState, captured_) == 24);
  const auto [seed, offset] = at::cuda::philox::unpack(state);
  out[0] = seed;
  out[1] = offset;
}

// `totals` has the sum twice, the greatest, the least, a product, and the sum again.
template <class T>
__global__ void gather(const T* values, T* totals) {
  const T value = values[threadIdx.x];
  gpuAtomicAdd(totals, value);
  atomicAdd(totals + 1, value);
  gpuAtomicMax(totals + 2, value);
  gpuAtomicMin(totals + 3, value);
  gpuAtomicMul(totals + 4, T(threadIdx.x < 3 ? 2 : 1));
  at::native::fastAtomicAdd(totals, 5, 6, value, true);
}
template __global__ void gather<int8_t>(const int8_t*, int8_t*);
template __global__ void gather<int64_t>(const int64_t*, int64_t*);
template __global__ void gather<double>(const double*, double*);
template __global__ void gather<at::Half>(const at::Half*, at::Half*);
template __global__ void gather<at::BFloat16>(const at::BFloat16*, at::BFloat16*);

__global__ void reduce(const at::Half* values, float* out) {
  using Sum = at::acc_type<at::Half, true>;
  __shared__ Sum shared[C10_WARP_SIZE];
  const at::Half next = WARP_SHFL_DOWN(values[threadIdx.x], 1);
  const Sum sum = at::native::cuda_utils::BlockReduceSum<Sum>(values[threadIdx.x], shared);
  if (threadIdx.x == 0) {
    out[0] = sum;
    out[1] = c10::cuda::compat::max(float(next), 0.0f);
    out[2] = at::ceil_div<int>(blockDim.x, 5) + at::_isnan(next);
  }
}

namespace opened {
using namespace at;
using namespace at::cuda::detail;

__global__ void by_bare_names(TensorInfo<Half, int64_t> tensor, ScalarType type) {
  static_assert(int(kBFloat16) == 15 && int(ScalarType::Float8_e4m3fn) == 24 && sizeof(type) == 1);
  static_assert(CppTypeToScalarType<Half>::value == kHalf);
  static_assert(is_same_v<opmath_type<Float8_e5m2>, float>);
  static_assert(std::numeric_limits<Float8_e4m3fn>::max().x == 0x7e);
  static_assert(std::numeric_limits<Float8_e5m2>::infinity().x == 0x7c);
  *tensor.data = type == kHalf;
}
}  // namespace opened
