#pragma once

// Small functions of numbers: rounded division, tests for NaN and infinity, and bounds.

#include "prelude/limits.cuh"
#include "prelude/torch/declared.cuh"
#include "prelude/type_traits.cuh"

namespace at {

template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
__device__ T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
__device__ T round_up(T a, T b) {
  return at::ceil_div(a, b) * b;
}

template <class T>
__device__ bool _isnan(T x) {
  return x != x;
}
template <class T>
__device__ bool _isinf(T x) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  return !std::is_integral_v<T> && isinf(Wide(x));
}

template <class T>
struct numeric_limits {
  using __of = std::numeric_limits<T>;

  __device__ static T lowest() { return __of::lowest(); }
  __device__ static T max() { return __of::max(); }
  __device__ static T lower_bound() { return __of::has_infinity ? T(-__of::infinity()) : lowest(); }
  __device__ static T upper_bound() { return __of::has_infinity ? __of::infinity() : max(); }
};

namespace cuda {

template <class T>
__device__ T ATenCeilDiv(T a, T b) {
  return (a + b - 1) / b;
}

namespace detail {
constexpr int CUDA_NUM_THREADS = 1024;
}  // namespace detail

}  // namespace cuda
}  // namespace at
