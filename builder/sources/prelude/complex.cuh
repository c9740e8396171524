#pragma once

// <complex>. CCCL's does the arithmetic, but it is aligned to its whole size, and the host's only
// to that of one part. So this type has the host's layout, and converts to and from that one.

// These come first, since <cmath> may rename `pow`.
#include "prelude/cmath.cuh"
#include "prelude/type_traits.cuh"

#if __has_include(<cuda/std/complex>)
#include <cuda/std/complex>

namespace std {

template <class T>
class complex {
 public:
  using value_type = T;
  using __cccl = ::cuda::std::complex<T>;

  __device__ constexpr complex(T real = T(), T imag = T()) : __real(real), __imag(imag) {}
  template <class U>
  __device__ constexpr complex(const complex<U>& other)
      : __real(other.real()), __imag(other.imag()) {}
  __device__ constexpr complex(const __cccl& other) : __real(other.real()), __imag(other.imag()) {}
  __device__ constexpr operator __cccl() const { return __converted(); }
  __device__ constexpr __cccl __converted() const { return {__real, __imag}; }

  __device__ constexpr T real() const { return __real; }
  __device__ constexpr T imag() const { return __imag; }
  __device__ constexpr void real(T value) { __real = value; }
  __device__ constexpr void imag(T value) { __imag = value; }

  __device__ friend constexpr complex operator+(const complex& z) { return z; }
  __device__ friend constexpr complex operator-(const complex& z) { return {-z.__real, -z.__imag}; }
  __device__ friend constexpr bool operator==(const complex& a, const complex& b) {
    return a.__real == b.__real && a.__imag == b.__imag;
  }
  __device__ friend constexpr bool operator!=(const complex& a, const complex& b) {
    return !(a == b);
  }

 private:
  T __real;
  T __imag;
};

// clang-format off
#define OPFORGE_OF_TWO(name, ...) \
  template <class T> __device__ constexpr complex<T> name(const complex<T>& x, const complex<T>& y) { \
    const auto a = x.__converted(); const auto b = y.__converted(); return __VA_ARGS__; } \
  template <class T> __device__ constexpr complex<T> name(const complex<T>& x, type_identity_t<T> b) { \
    const auto a = x.__converted(); return __VA_ARGS__; } \
  template <class T> __device__ constexpr complex<T> name(type_identity_t<T> a, const complex<T>& y) { \
    const auto b = y.__converted(); return __VA_ARGS__; }
#define OPFORGE_ARITHMETIC_OF(sign) \
  OPFORGE_OF_TWO(operator sign, a sign b) \
  template <class T, class U> __device__ constexpr complex<T>& operator sign##=(complex<T>& a, const U& b) { \
    return a = a sign conditional_t<is_arithmetic_v<U>, T, complex<T>>(b); }
#define OPFORGE_OF_ONE(Result, name) template <class T> \
  __device__ constexpr Result name(const complex<T>& z) { return ::cuda::std::name(z.__converted()); }
OPFORGE_ARITHMETIC_OF(+) OPFORGE_ARITHMETIC_OF(-) OPFORGE_ARITHMETIC_OF(*) OPFORGE_ARITHMETIC_OF(/)
OPFORGE_OF_TWO(pow, ::cuda::std::pow(a, b))
OPFORGE_OF_ONE(T, real) OPFORGE_OF_ONE(T, imag) OPFORGE_OF_ONE(T, abs) OPFORGE_OF_ONE(T, arg)
OPFORGE_OF_ONE(T, norm) OPFORGE_OF_ONE(complex<T>, conj) OPFORGE_OF_ONE(complex<T>, proj)
OPFORGE_OF_ONE(complex<T>, exp) OPFORGE_OF_ONE(complex<T>, log) OPFORGE_OF_ONE(complex<T>, log10)
OPFORGE_OF_ONE(complex<T>, sqrt) OPFORGE_OF_ONE(complex<T>, sin) OPFORGE_OF_ONE(complex<T>, cos)
OPFORGE_OF_ONE(complex<T>, tan) OPFORGE_OF_ONE(complex<T>, asin) OPFORGE_OF_ONE(complex<T>, acos)
OPFORGE_OF_ONE(complex<T>, atan) OPFORGE_OF_ONE(complex<T>, sinh) OPFORGE_OF_ONE(complex<T>, cosh)
OPFORGE_OF_ONE(complex<T>, tanh) OPFORGE_OF_ONE(complex<T>, asinh) OPFORGE_OF_ONE(complex<T>, acosh)
OPFORGE_OF_ONE(complex<T>, atanh)
#undef OPFORGE_OF_ONE
#undef OPFORGE_ARITHMETIC_OF
#undef OPFORGE_OF_TWO

// These also take a real number.
#define OPFORGE_OF_REAL(Result, name) template <class T, enable_if_t<is_floating_point_v<T>, int> = 0> \
  __device__ constexpr Result name(T x) { return std::name(complex<T>(x)); }
OPFORGE_OF_REAL(T, real) OPFORGE_OF_REAL(T, imag) OPFORGE_OF_REAL(T, norm) OPFORGE_OF_REAL(complex<T>, conj)
#undef OPFORGE_OF_REAL
    // clang-format on

    template <class T>
    __device__ complex<T> polar(const T& magnitude, const T& angle = T()) {
  return ::cuda::std::polar(magnitude, angle);
}

}  // namespace std
#endif
