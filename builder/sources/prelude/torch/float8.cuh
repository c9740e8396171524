#pragma once

// PyTorch's 8-bit floats. They round to nearest even, and only Float8_e4m3fn saturates, from
// PyTorch 2.12 on.

#include "prelude/torch/reduced.cuh"

namespace opforge_prelude {

/// A sign, an exponent and `Fraction` bits. `Largest` has the bits of the greatest finite number.
template <int Fraction, int Bias, unsigned Largest>
struct Fp8 {
  static constexpr int dropped = 23 - Fraction;
  static constexpr unsigned rebias = (127U - Bias) << 23;
  /// The `fnuz` formats have no negative zero. Its bits are their only NaN.
  static constexpr bool has_one_zero = Largest == 0x7f;
  static constexpr bool has_infinity = Largest == 0x7b;
  static constexpr bool saturates = Largest == 0x7e && OPFORGE_TORCH_RELEASE >= 212;
  /// A float whose last bit is worth the least subnormal number.
  static constexpr unsigned anchor = (127U + 24 - Bias - Fraction) << 23;

  __device__ static bool is_infinite(unsigned bits) {
    return has_infinity && (bits & 0x7f) == Largest + 1;
  }
  __device__ static bool is_nan(unsigned bits) {
    return has_one_zero ? bits == 0x80 : (bits & 0x7f) > Largest && !is_infinite(bits);
  }

  __device__ static float widen(unsigned bits) {
    const unsigned magnitude = bits & 0x7f;
    unsigned wide = (magnitude << dropped) + rebias;
    if (is_nan(bits) || is_infinite(bits)) {
      wide = is_nan(bits) ? 0x7fc00000 : 0x7f800000;
    } else if (magnitude < 1U << Fraction) {
      wide = __float_as_uint(__uint_as_float(anchor + magnitude) - __uint_as_float(anchor));
    }
    return __uint_as_float(wide | (bits & 0x80) << 24);
  }

  __device__ static unsigned char narrow(float value) {
    const unsigned wide = __float_as_uint(value) & 0x7fffffff;
    const unsigned sign = __float_as_uint(value) >> 31 << 7;
    const unsigned half_step = (1U << (dropped - 1)) - 1 + (wide >> dropped & 1);
    unsigned magnitude = (wide - rebias + half_step) >> dropped;
    if (wide < rebias + (1U << 23)) {
      // The addition does the rounding.
      magnitude = __float_as_uint(__uint_as_float(wide) + __uint_as_float(anchor)) - anchor;
    }
    if (magnitude > Largest) {
      const unsigned beyond = wide > 0x7f800000 ? 0x7f : Largest + (saturates ? 0 : 1);
      return has_one_zero ? 0x80 : sign | beyond;
    }
    return has_one_zero && magnitude == 0 ? 0 : sign | magnitude;
  }
};

}  // namespace opforge_prelude

namespace c10 {

template <class T, int Fraction, int Bias, unsigned Largest, int MaxExponent, int Epsilon>
struct __float8_limits : std::__real_limits<T, Fraction + 1, MaxExponent> {
  static constexpr bool is_iec559 = false;
  static constexpr bool has_signaling_NaN = false;
  static constexpr bool has_denorm_loss = true;
  static constexpr bool has_infinity = Largest == 0x7b;
  static constexpr int min_exponent = 2 - Bias;
  static constexpr int min_exponent10 = Fraction == 3 ? -1 : -4;

  __device__ static constexpr T __of(int bits) { return T(bits, T::from_bits()); }
  __device__ static constexpr T min() { return __of(1 << Fraction); }
  __device__ static constexpr T max() { return __of(Largest); }
  __device__ static constexpr T lowest() { return __of(0x80 | Largest); }
  __device__ static constexpr T epsilon() { return __of(Epsilon); }
  __device__ static constexpr T round_error() { return __of(Bias == 7 ? 0x30 : 0x38); }
  __device__ static constexpr T denorm_min() { return __of(1); }
  __device__ static constexpr T infinity() { return __of(Largest + 1); }
  __device__ static constexpr T quiet_NaN() { return __of(Largest == 0x7f ? 0x80 : 0x7f); }
};

}  // namespace c10

// clang-format off
#define OPFORGE_FLOAT8(Name, max_exponent, epsilon, ...) \
  namespace c10 { \
  struct Name : __reduced<Name, unsigned char, opforge_prelude::Fp8<__VA_ARGS__>> { \
    using __reduced::__reduced; \
    __device__ bool isnan() const { return opforge_prelude::Fp8<__VA_ARGS__>::is_nan(x); } \
    __device__ bool isinf() const { return opforge_prelude::Fp8<__VA_ARGS__>::is_infinite(x); } \
  }; \
  } \
  namespace torch { namespace headeronly { using c10::Name; } } \
  template <> struct std::__limits_of<c10::Name> { \
    using type = c10::__float8_limits<c10::Name, __VA_ARGS__, max_exponent, epsilon>; \
  };
OPFORGE_FLOAT8(Float8_e4m3fn, 8, 0x20, 3, 7, 0x7e)
OPFORGE_FLOAT8(Float8_e4m3fnuz, 8, 0x28, 3, 8, 0x7f)
OPFORGE_FLOAT8(Float8_e5m2, 16, 0x34, 2, 15, 0x7b)
OPFORGE_FLOAT8(Float8_e5m2fnuz, 16, 0x34, 2, 16, 0x7f)
#undef OPFORGE_FLOAT8
// clang-format on
