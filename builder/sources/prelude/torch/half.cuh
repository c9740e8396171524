#pragma once

// c10::Half and c10::BFloat16. They convert to and from CUDA's types without CUDA's headers.

#include "prelude/half_bits.cuh"
#include "prelude/torch/reduced.cuh"

namespace c10 {

// In a template, `Native` need not be complete until a kernel converts to it.
template <class Self, class Native>
struct __half_base : __reduced<Self, unsigned short, opforge_prelude::Fp16> {
  using __half_base::__reduced::__reduced;
  __device__ operator Native() const { return opforge_prelude::same_bits<Native>(this->x); }
};
template <class Self, class Native>
struct __bfloat16_base : __reduced<Self, unsigned short, opforge_prelude::Bf16> {
  using __bfloat16_base::__reduced::__reduced;
  __device__ explicit operator Native() const {
    return opforge_prelude::same_bits<Native>(this->x);
  }
};

#define OPFORGE_SIXTEEN_BITS(Name, Base, Native)                                         \
  struct Name : Base<Name, Native> {                                                     \
    Name() = default;                                                                    \
    __device__ constexpr Name(unsigned short bits, from_bits_t tag) : Base(bits, tag) {} \
    __device__ Name(float value) : Base(value) {}                                        \
    __device__ Name(const Native& value)                                                 \
        : Base(reinterpret_cast<const unsigned short&>(value), from_bits()) {}           \
  };
OPFORGE_SIXTEEN_BITS(Half, __half_base, __half)
OPFORGE_SIXTEEN_BITS(BFloat16, __bfloat16_base, __nv_bfloat16)
#undef OPFORGE_SIXTEEN_BITS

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

template <class T>
struct is_reduced_floating_point : std::bool_constant<std::__is_among<T, Half, BFloat16>::value> {};
template <class T>
constexpr bool is_reduced_floating_point_v = is_reduced_floating_point<T>::value;
template <class T>
using __if_sixteen_bits = std::enable_if_t<std::__is_among<T, Half, BFloat16>::value, T>;

#ifndef OPFORGE_INSPECTING
template <class T>
__device__ __if_sixteen_bits<T> __ldg(const T* source) {
  return T(::__ldg(reinterpret_cast<const unsigned short*>(source)), T::from_bits());
}
#endif

}  // namespace c10

namespace torch {
namespace headeronly {
using c10::BFloat16;
using c10::Half;
}  // namespace headeronly
}  // namespace torch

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
