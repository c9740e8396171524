#pragma once

// <limits>. The standard headers here are small and need no CCCL, which PyTorch does not bring, and
// whose <limits> alone takes NVRTC ten times as long as a small kernel.

#include "prelude/c_types.cuh"

namespace std {

/// As in the standard, every member is `T()` for a type that has no specialization.
template <class T>
struct numeric_limits {
  static constexpr bool is_specialized = false;
  static constexpr bool is_integer = false;
  static constexpr bool is_signed = false;
  static constexpr bool has_infinity = false;
  static constexpr bool has_quiet_NaN = false;
  static constexpr int digits = 0;
  __device__ static constexpr T min() noexcept { return T(); }
  __device__ static constexpr T max() noexcept { return T(); }
  __device__ static constexpr T lowest() noexcept { return T(); }
  __device__ static constexpr T epsilon() noexcept { return T(); }
  __device__ static constexpr T denorm_min() noexcept { return T(); }
  __device__ static constexpr T infinity() noexcept { return T(); }
  __device__ static constexpr T quiet_NaN() noexcept { return T(); }
};

template <class T>
struct numeric_limits<const T> : numeric_limits<T> {};
template <class T>
struct numeric_limits<volatile T> : numeric_limits<T> {};

template <class T, int Bits = 8 * sizeof(T)>
struct __integer_limits {
  static constexpr bool is_specialized = true;
  static constexpr bool is_integer = true;
  static constexpr bool is_exact = true;
  static constexpr bool is_iec559 = false;
  static constexpr bool is_signed = T(-1) < T(0);
  static constexpr bool has_infinity = false;
  static constexpr bool has_quiet_NaN = false;
  static constexpr int radix = 2;
  static constexpr int digits = is_signed ? Bits - 1 : Bits;
  static constexpr int digits10 = digits * 301 / 1000;
  __device__ static constexpr T min() noexcept { return is_signed ? T(-max() - 1) : T(0); }
  __device__ static constexpr T max() noexcept { return T(ULLONG_MAX >> (64 - digits)); }
  __device__ static constexpr T lowest() noexcept { return min(); }
  __device__ static constexpr T epsilon() noexcept { return 0; }
  __device__ static constexpr T denorm_min() noexcept { return 0; }
  __device__ static constexpr T infinity() noexcept { return 0; }
  __device__ static constexpr T quiet_NaN() noexcept { return 0; }
};

#define OPFORGE_INTEGER_LIMITS(T) \
  template <>                     \
  struct numeric_limits<T> : __integer_limits<T> {};
OPFORGE_INTEGER_LIMITS(char)
OPFORGE_INTEGER_LIMITS(signed char)
OPFORGE_INTEGER_LIMITS(unsigned char)
OPFORGE_INTEGER_LIMITS(short)
OPFORGE_INTEGER_LIMITS(unsigned short)
OPFORGE_INTEGER_LIMITS(int)
OPFORGE_INTEGER_LIMITS(unsigned)
OPFORGE_INTEGER_LIMITS(long)
OPFORGE_INTEGER_LIMITS(unsigned long)
OPFORGE_INTEGER_LIMITS(long long)
OPFORGE_INTEGER_LIMITS(unsigned long long)
#undef OPFORGE_INTEGER_LIMITS
template <>
struct numeric_limits<bool> : __integer_limits<bool, 1> {};

#define OPFORGE_REAL_LIMITS(T, PREFIX)                                                \
  template <>                                                                         \
  struct numeric_limits<T> {                                                          \
    static constexpr bool is_specialized = true;                                      \
    static constexpr bool is_integer = false;                                         \
    static constexpr bool is_exact = false;                                           \
    static constexpr bool is_iec559 = true;                                           \
    static constexpr bool is_signed = true;                                           \
    static constexpr bool has_infinity = true;                                        \
    static constexpr bool has_quiet_NaN = true;                                       \
    static constexpr int radix = 2;                                                   \
    static constexpr int digits = PREFIX##_MANT_DIG;                                  \
    static constexpr int digits10 = PREFIX##_DIG;                                     \
    static constexpr int min_exponent = PREFIX##_MIN_EXP;                             \
    static constexpr int max_exponent = PREFIX##_MAX_EXP;                             \
    __device__ static constexpr T min() noexcept { return PREFIX##_MIN; }             \
    __device__ static constexpr T max() noexcept { return PREFIX##_MAX; }             \
    __device__ static constexpr T lowest() noexcept { return -PREFIX##_MAX; }         \
    __device__ static constexpr T epsilon() noexcept { return PREFIX##_EPSILON; }     \
    __device__ static constexpr T denorm_min() noexcept { return PREFIX##_TRUE_MIN; } \
    __device__ static constexpr T infinity() noexcept { return __INFINITY__; }        \
    __device__ static constexpr T quiet_NaN() noexcept { return __NAN__; }            \
  };
OPFORGE_REAL_LIMITS(float, FLT)
OPFORGE_REAL_LIMITS(double, DBL)
#undef OPFORGE_REAL_LIMITS

}  // namespace std
