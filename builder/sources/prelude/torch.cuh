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
// PyTorch lowers a bound that the GPU cannot meet.
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__((c10::__block_bound(threads)))
#define C10_LAUNCH_BOUNDS_2(threads, blocks) \
  __launch_bounds__((c10::__block_bound(threads)), (c10::__resident_blocks(threads, blocks)))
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

namespace c10 {

__device__ constexpr unsigned __block_bound(unsigned threads) {
  return threads <= 1024 ? threads : 256;
}

__device__ constexpr unsigned __resident_blocks(unsigned threads, unsigned blocks) {
  constexpr int arch = __CUDA_ARCH__;
  constexpr bool is_small = arch == 860 || arch == 870 || arch == 890 || arch == 1200;
  constexpr unsigned usual = is_small ? 1536 : 2048;
  constexpr unsigned most = arch == 750 ? 1024 : usual;
  return threads * blocks <= most ? blocks : (most + threads - 1) / threads;
}

/// Stored in 16 bits and computed in fp32. `Native` is CUDA's type of the same format.
template <class Self, class Format, class Native>
struct alignas(2) __reduced {
  unsigned short x;

  struct from_bits_t {};
  __device__ static constexpr from_bits_t from_bits() { return {}; }

  __reduced() = default;
  __device__ constexpr __reduced(unsigned short bits, from_bits_t /*tag*/) : x(bits) {}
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

  // Arithmetic rounds an integer to 16 bits first, and a comparison does not.
  // clang-format off
#define OPFORGE_MIXED(sign, Same, Mixed, Other) \
  __device__ friend Same operator sign(Self a, Self b) { return float(a) sign float(b); } \
  template <class T, class = __with<T>> \
  __device__ friend Mixed operator sign(Self a, T b) { return float(a) sign __wide<T>(Other<T>(b)); } \
  template <class T, class = __with<T>> \
  __device__ friend Mixed operator sign(T a, Self b) { return __wide<T>(Other<T>(a)) sign float(b); }
#define OPFORGE_ARITHMETIC_OF(sign) \
  OPFORGE_MIXED(sign, Self, __with<T>, __with) \
  __device__ friend Self& operator sign##=(Self& a, Self b) { return a = a sign b; } \
  __device__ friend float& operator sign##=(float& a, Self b) { return a sign##= float(b); }
  OPFORGE_ARITHMETIC_OF(+)
  OPFORGE_ARITHMETIC_OF(-)
  OPFORGE_ARITHMETIC_OF(*)
  OPFORGE_ARITHMETIC_OF(/)
  OPFORGE_MIXED(==, bool, bool, __wide)
  OPFORGE_MIXED(!=, bool, bool, __wide)
  OPFORGE_MIXED(<, bool, bool, __wide)
  OPFORGE_MIXED(<=, bool, bool, __wide)
  OPFORGE_MIXED(>, bool, bool, __wide)
  OPFORGE_MIXED(>=, bool, bool, __wide)
#undef OPFORGE_ARITHMETIC_OF
#undef OPFORGE_MIXED
  // clang-format on
};

struct Half : __reduced<Half, opforge_prelude::Fp16, __half> {
  Half() = default;
  __device__ constexpr Half(unsigned short bits, from_bits_t tag) : __reduced(bits, tag) {}
  template <class T, class = decltype(__reduced(std::declval<const T&>()))>
  __device__ Half(const T& value) : __reduced(value) {}
};
struct BFloat16 : __reduced<BFloat16, opforge_prelude::Bf16, __nv_bfloat16> {
  BFloat16() = default;
  __device__ constexpr BFloat16(unsigned short bits, from_bits_t tag) : __reduced(bits, tag) {}
  template <class T, class = decltype(__reduced(std::declval<const T&>()))>
  __device__ BFloat16(const T& value) : __reduced(value) {}
};

/// The values follow from the number of digits, as bits.
template <class T, int Digits, int MaxExponent, int Signaling>
struct __reduced_limits : std::__real_limits<T, Digits, MaxExponent> {
  static constexpr bool is_iec559 = Digits == 11;
  /// The lowest bit of the exponent, and the bits of 1 and of infinity.
  static constexpr int __unit = 1 << (Digits - 1);
  static constexpr int __one = (MaxExponent - 1) * __unit;
  static constexpr int __infinite = 0x8000 - __unit;

  __device__ static constexpr T __of(int bits) { return T(bits, T::from_bits()); }
  __device__ static constexpr T min() { return __of(__unit); }
  __device__ static constexpr T max() { return __of(__infinite - 1); }
  __device__ static constexpr T lowest() { return __of(0x8000 | (__infinite - 1)); }
  __device__ static constexpr T epsilon() { return __of(__one - (Digits - 1) * __unit); }
  __device__ static constexpr T round_error() { return __of(__one - __unit); }
  __device__ static constexpr T denorm_min() { return __of(1); }
  __device__ static constexpr T infinity() { return __of(__infinite); }
  __device__ static constexpr T quiet_NaN() { return __of(__infinite | __unit / 2); }
  __device__ static constexpr T signaling_NaN() { return __of(Signaling); }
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
struct __limits_of<c10::Half> {
  using type = c10::__reduced_limits<c10::Half, 11, 16, 0x7d00>;
};
template <>
struct __limits_of<c10::BFloat16> {
  using type = c10::__reduced_limits<c10::BFloat16, 8, 128, 0x7f80>;
};
}  // namespace std

namespace at {
using c10::BFloat16;
using c10::Half;

template <class T>
using opmath_type = std::conditional_t<std::__is_among<T, Half, BFloat16>::value, float, T>;

/// Integers are summed in 64 bits, and 16-bit floats in 32. On the CPU, floats are summed in 64.
template <class T, bool IsCuda>
using __summed_real = std::conditional_t<
    std::is_same_v<T, __half>, float,
    std::conditional_t<std::is_same_v<T, float> && !IsCuda, double, opmath_type<T>>>;
template <class T, bool IsCuda = true>
using acc_type = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t,
                                    __summed_real<T, IsCuda>>;
}  // namespace at

namespace torch {
using at::BFloat16;
using at::Half;
}  // namespace torch
