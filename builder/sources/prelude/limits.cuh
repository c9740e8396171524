#pragma once

// <limits>. The standard headers here are small and need no CCCL, which PyTorch does not bring, and
// whose <limits> alone takes NVRTC ten times as long as a small kernel.

#include "prelude/c_types.cuh"

namespace std {

// clang-format off
enum float_round_style {
  round_indeterminate = -1, round_toward_zero, round_to_nearest, round_toward_infinity, round_toward_neg_infinity
};
enum float_denorm_style { denorm_indeterminate = -1, denorm_absent, denorm_present };

/// As in the standard, every member is 0 for a type that has no specialization.
template <class T>
struct __no_limits {
  static constexpr bool is_specialized = false, is_integer = false, is_exact = false, is_signed = false;
  static constexpr bool is_iec559 = false, is_bounded = false, is_modulo = false, traps = false;
  static constexpr bool has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false;
  static constexpr bool has_denorm_loss = false, tinyness_before = false;
  static constexpr float_denorm_style has_denorm = denorm_absent;
  static constexpr float_round_style round_style = round_toward_zero;
  static constexpr int radix = 0, digits = 0, digits10 = 0, max_digits10 = 0;
  static constexpr int min_exponent = 0, min_exponent10 = 0, max_exponent = 0, max_exponent10 = 0;
  __device__ static constexpr T min() noexcept { return T(); }
  __device__ static constexpr T max() noexcept { return T(); }
  __device__ static constexpr T lowest() noexcept { return T(); }
  __device__ static constexpr T epsilon() noexcept { return T(); }
  __device__ static constexpr T round_error() noexcept { return T(); }
  __device__ static constexpr T denorm_min() noexcept { return T(); }
  __device__ static constexpr T infinity() noexcept { return T(); }
  __device__ static constexpr T quiet_NaN() noexcept { return T(); }
  __device__ static constexpr T signaling_NaN() noexcept { return T(); }
};

/// Through this, only the types that a kernel asks about cost any time.
template <class T> struct __limits_of { using type = __no_limits<T>; };
template <class T> struct numeric_limits : __limits_of<T>::type {};
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};
template <class T> struct numeric_limits<volatile T> : numeric_limits<T> {};
template <class T> struct numeric_limits<const volatile T> : numeric_limits<T> {};

template <class T, int Bits = 8 * sizeof(T)>
struct __integer_limits : __no_limits<T> {
  static constexpr bool is_specialized = true, is_integer = true, is_exact = true, is_bounded = true;
  static constexpr bool is_signed = T(-1) < T(0), is_modulo = !is_signed && Bits > 1, traps = true;
  static constexpr int radix = 2, digits = is_signed ? Bits - 1 : Bits, digits10 = digits * 301 / 1000;
  __device__ static constexpr T min() noexcept { return is_signed ? T(-max() - 1) : T(0); }
  __device__ static constexpr T max() noexcept { return T(((T(1) << (digits - 1)) - 1) * 2 + 1); }
  __device__ static constexpr T lowest() noexcept { return min(); }
};

#define OPFORGE_INTEGER(T) template <> struct __limits_of<T> { using type = __integer_limits<T>; };
OPFORGE_INTEGER(char) OPFORGE_INTEGER(signed char) OPFORGE_INTEGER(unsigned char)
OPFORGE_INTEGER(short) OPFORGE_INTEGER(unsigned short) OPFORGE_INTEGER(int) OPFORGE_INTEGER(unsigned)
OPFORGE_INTEGER(long) OPFORGE_INTEGER(unsigned long) OPFORGE_INTEGER(long long)
OPFORGE_INTEGER(unsigned long long) OPFORGE_INTEGER(wchar_t) OPFORGE_INTEGER(char16_t) OPFORGE_INTEGER(char32_t)
#if __cplusplus >= 202002L
OPFORGE_INTEGER(char8_t)
#endif
#if defined(__CUDACC_RTC_INT128__) || defined(OPFORGE_INSPECTING)
OPFORGE_INTEGER(__int128) OPFORGE_INTEGER(unsigned __int128)
#endif
#undef OPFORGE_INTEGER
template <> struct __limits_of<bool> { using type = __integer_limits<bool, 1>; };

/// What follows from a binary format's digits and greatest exponent.
template <class T, int Digits, int MaxExponent>
struct __real_limits : __no_limits<T> {
  static constexpr bool is_specialized = true, is_signed = true, is_iec559 = true, is_bounded = true;
  static constexpr bool has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true;
  static constexpr float_denorm_style has_denorm = denorm_present;
  static constexpr float_round_style round_style = round_to_nearest;
  static constexpr int radix = 2, digits = Digits, max_exponent = MaxExponent, min_exponent = 3 - MaxExponent;
  // The logarithm of 2 is 0.30103.
  static constexpr int digits10 = (Digits - 1) * 30103 / 100000, max_digits10 = 2 + Digits * 30103 / 100000;
  static constexpr int min_exponent10 = (min_exponent - 1) * 30103 / 100000;
  static constexpr int max_exponent10 = MaxExponent * 30103 / 100000;
  __device__ static T signaling_NaN() = delete;
};

#define OPFORGE_REAL(Real, PREFIX) template <class T> \
  struct __##Real##_limits : __real_limits<T, PREFIX##_MANT_DIG, PREFIX##_MAX_EXP> { \
    __device__ static constexpr T min() noexcept { return PREFIX##_MIN; } \
    __device__ static constexpr T max() noexcept { return PREFIX##_MAX; } \
    __device__ static constexpr T lowest() noexcept { return -PREFIX##_MAX; } \
    __device__ static constexpr T epsilon() noexcept { return PREFIX##_EPSILON; } \
    __device__ static constexpr T round_error() noexcept { return 0.5; } \
    __device__ static constexpr T denorm_min() noexcept { return PREFIX##_TRUE_MIN; } \
    __device__ static constexpr T infinity() noexcept { return __INFINITY__; } \
    __device__ static constexpr T quiet_NaN() noexcept { return __NAN__; } \
  }; \
  template <> struct __limits_of<Real> { using type = __##Real##_limits<Real>; };
OPFORGE_REAL(float, FLT)
OPFORGE_REAL(double, DBL)
#undef OPFORGE_REAL
/// A GPU cannot hold the host's values, so to ask for one is an error.
template <class T> struct __extended_limits : __real_limits<T, 64, 16384> {
  static void min() = delete; static void max() = delete; static void lowest() = delete;
  static void epsilon() = delete; static void round_error() = delete; static void denorm_min() = delete;
  static void infinity() = delete; static void quiet_NaN() = delete;
};
template <> struct __limits_of<long double> { using type = __extended_limits<long double>; };
// clang-format on

}  // namespace std
