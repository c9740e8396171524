#pragma once

// The little of PyTorch that kernels written for its dispatch macros count on: 16-bit types that
// mix freely with floats, and the types to accumulate in.

#include "prelude/c_types.cuh"
#include "prelude/half_bits.cuh"
#include "prelude/limits.cuh"
#include "prelude/type_traits.cuh"

#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_LOOP(index, count)                                                  \
  for (int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; index < (count); \
       index += int64_t(blockDim.x) * gridDim.x)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

namespace c10 {

/// Stored in 16 bits and computed in fp32. `Native` is CUDA's type of the same format.
template <class Self, class Format, class Native>
struct alignas(2) __reduced {
  unsigned short x;

  __reduced() = default;
  __device__ __reduced(float value) : x(Format::narrow(value)) {}
  template <class T, std::enable_if_t<std::is_same_v<T, Native>, int> = 0>
  __device__ __reduced(const T& value) : x(opforge_prelude::same_bits<unsigned short>(value)) {}

  __device__ operator float() const { return Format::widen(x); }
  template <class T, std::enable_if_t<std::is_same_v<T, Native>, int> = 0>
  __device__ operator T() const {
    return opforge_prelude::same_bits<T>(x);
  }

  /// With a float or a double the result has that type; with an integer, this one.
  template <class T>
  using __with = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::enable_if_t<std::is_arithmetic_v<T>, Self>>;
  template <class T>
  using __wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

  __device__ friend Self operator-(Self a) { return -float(a); }

  // clang-format off
#define OPFORGE_MIXED(sign, Same, Mixed) \
  __device__ friend Same operator sign(Self a, Self b) { return float(a) sign float(b); } \
  template <class T, class = __with<T>> \
  __device__ friend Mixed operator sign(Self a, T b) { return float(a) sign __wide<T>(b); } \
  template <class T, class = __with<T>> \
  __device__ friend Mixed operator sign(T a, Self b) { return __wide<T>(a) sign float(b); }
#define OPFORGE_ARITHMETIC_OF(sign) \
  OPFORGE_MIXED(sign, Self, __with<T>) \
  __device__ friend Self& operator sign##=(Self& a, Self b) { return a = a sign b; } \
  __device__ friend float& operator sign##=(float& a, Self b) { return a sign##= float(b); }
  OPFORGE_ARITHMETIC_OF(+)
  OPFORGE_ARITHMETIC_OF(-)
  OPFORGE_ARITHMETIC_OF(*)
  OPFORGE_ARITHMETIC_OF(/)
  OPFORGE_MIXED(==, bool, bool)
  OPFORGE_MIXED(!=, bool, bool)
  OPFORGE_MIXED(<, bool, bool)
  OPFORGE_MIXED(<=, bool, bool)
  OPFORGE_MIXED(>, bool, bool)
  OPFORGE_MIXED(>=, bool, bool)
#undef OPFORGE_ARITHMETIC_OF
#undef OPFORGE_MIXED
  // clang-format on
};

struct Half : __reduced<Half, opforge_prelude::Fp16, __half> {
  Half() = default;
  template <class T, class = decltype(__reduced(std::declval<const T&>()))>
  __device__ Half(const T& value) : __reduced(value) {}
};
struct BFloat16 : __reduced<BFloat16, opforge_prelude::Bf16, __nv_bfloat16> {
  BFloat16() = default;
  template <class T, class = decltype(__reduced(std::declval<const T&>()))>
  __device__ BFloat16(const T& value) : __reduced(value) {}
};

/// By their bits: the least normal number, the greatest, the step above 1, and infinity.
template <class T, int Least, int Greatest, int Step, int Infinite>
struct __reduced_limits {
  static constexpr bool is_specialized = true;
  static constexpr bool is_integer = false;
  static constexpr bool is_signed = true;
  static constexpr bool has_infinity = true;
  __device__ static T __of(unsigned short bits) { return opforge_prelude::same_bits<T>(bits); }
  __device__ static T min() { return __of(Least); }
  __device__ static T max() { return __of(Greatest); }
  __device__ static T lowest() { return __of(0x8000 | Greatest); }
  __device__ static T epsilon() { return __of(Step); }
  __device__ static T infinity() { return __of(Infinite); }
  __device__ static T quiet_NaN() { return __of(0x7fff); }
};

template <class T, class = typename T::template __with<int>>
__device__ T __ldg(const T* source) {
  return *source;
}

template <class T, class = typename T::template __with<int>>
__device__ T atomicAdd(T* target, std::type_identity_t<T> value) {
  auto* word = reinterpret_cast<unsigned*>(reinterpret_cast<char*>(target) -
                                           (reinterpret_cast<size_t>(target) & 2));
  const unsigned shift = (reinterpret_cast<size_t>(target) & 2) * 8;
  for (unsigned seen = *word;;) {
    const auto old = opforge_prelude::same_bits<T>(static_cast<unsigned short>(seen >> shift));
    const unsigned sum = (seen & ~(0xffffU << shift)) | static_cast<unsigned>((old + value).x)
                                                            << shift;
    const unsigned found = atomicCAS(word, seen, sum);
    if (found == seen) {
      return old;
    }
    seen = found;
  }
}

}  // namespace c10

#define gpuAtomicAdd atomicAdd

namespace std {
template <>
struct numeric_limits<c10::Half> : c10::__reduced_limits<c10::Half, 0x400, 0x7bff, 0x1400, 0x7c00> {
};
template <>
struct numeric_limits<c10::BFloat16>
    : c10::__reduced_limits<c10::BFloat16, 0x80, 0x7f7f, 0x3c00, 0x7f80> {};
}  // namespace std

namespace at {
using c10::BFloat16;
using c10::Half;

template <class T>
using opmath_type = std::conditional_t<sizeof(T) == 2 && !std::is_integral_v<T>, float, T>;
template <class T, bool = true>
using acc_type =
    std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, opmath_type<T>>;
}  // namespace at

namespace torch {
using at::BFloat16;
using at::Half;
}  // namespace torch
