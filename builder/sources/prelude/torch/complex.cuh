#pragma once

// c10::complex and its arithmetic. Each formula rounds as PyTorch's does.

#include "prelude/torch/half.cuh"

namespace c10 {

template <class T>
struct complex;

template <class T>
using __if_foreign_complex = std::enable_if_t<!std::is_same_v<T, complex<typename T::value_type>>,
                                              decltype(std::declval<T>().imag())>;

template <class T>
struct alignas(2 * sizeof(T)) complex {
  using value_type = T;

  T real_ = T(0);
  T imag_ = T(0);

  constexpr complex() = default;
  __device__ constexpr complex(const T& real, const T& imag = T()) : real_(real), imag_(imag) {}
  // Only the conversion that loses nothing is implicit.
  template <class U = T, std::enable_if_t<std::is_same_v<U, double>, int> = 0>
  __device__ constexpr complex(const complex<std::conditional_t<true, float, U>>& other)
      : real_(other.real_), imag_(other.imag_) {}
  template <class U = T, std::enable_if_t<std::is_same_v<U, float>, int> = 0>
  __device__ explicit constexpr complex(const complex<std::conditional_t<true, double, U>>& other)
      : real_(other.real_), imag_(other.imag_) {}
  // The standard library's type, Thrust's and CCCL's.
  template <class Other, class = __if_foreign_complex<Other>>
  __device__ explicit constexpr complex(const Other& z) : real_(z.real()), imag_(z.imag()) {}
  template <class Other, class = __if_foreign_complex<Other>>
  __device__ explicit constexpr operator Other() const {
    return Other(real_, imag_);
  }

  __device__ constexpr T real() const { return real_; }
  __device__ constexpr T imag() const { return imag_; }
  __device__ constexpr void real(T value) { real_ = value; }
  __device__ constexpr void imag(T value) { imag_ = value; }
  __device__ explicit constexpr operator bool() const { return real_ || imag_; }

  __device__ constexpr complex& operator=(T x) { return __set(x, 0); }
  __device__ constexpr complex& operator+=(T x) { return __set(real_ + x, imag_); }
  __device__ constexpr complex& operator-=(T x) { return __set(real_ - x, imag_); }
  __device__ constexpr complex& operator*=(T x) { return __set(real_ * x, imag_ * x); }
  __device__ constexpr complex& operator/=(T x) { return __set(real_ / x, imag_ / x); }

  template <class U>
  __device__ constexpr complex& operator=(const complex<U>& z) {
    return __set(z.real_, z.imag_);
  }
  template <class U>
  __device__ constexpr complex& operator+=(const complex<U>& z) {
    return __set(real_ + z.real_, imag_ + z.imag_);
  }
  template <class U>
  __device__ constexpr complex& operator-=(const complex<U>& z) {
    return __set(real_ - z.real_, imag_ - z.imag_);
  }
  template <class U>
  __device__ constexpr complex& operator*=(const complex<U>& z) {
    const T real = real_ * z.real_ - imag_ * z.imag_;
    const T imag = real_ * z.imag_ + imag_ * z.real_;
    return __set(real, imag);
  }

  /// Smith's method, which scales by the divisor's larger part so that nothing overflows.
  template <class U>
  __device__ constexpr complex& operator/=(const complex<U>& z) {
    const U real_size = __size(z.real_);
    const U imag_size = __size(z.imag_);
    if (real_size >= imag_size) {
      if (real_size == 0 && imag_size == 0) {
        return __set(real_ / real_size, imag_ / imag_size);
      }
      const U ratio = z.imag_ / z.real_;
      const U scale = U(1) / (z.real_ + z.imag_ * ratio);
      return __set((real_ + imag_ * ratio) * scale, (imag_ - real_ * ratio) * scale);
    }
    const U ratio = z.real_ / z.imag_;
    const U scale = U(1) / (z.imag_ + z.real_ * ratio);
    return __set((real_ * ratio + imag_) * scale, (imag_ * ratio - real_) * scale);
  }

 private:
  __device__ constexpr complex& __set(T real, T imag) {
    real_ = real;
    imag_ = imag;
    return *this;
  }
  template <class U>
  __device__ static constexpr U __size(U x) {
    return x > 0 ? x : 0 - x;  // Either zero gives +0.
  }
};

/// It is computed in fp32, and has no division.
template <>
struct alignas(4) complex<Half> {
  Half real_;
  Half imag_;

  complex() = default;
  __device__ explicit complex(const Half& real, const Half& imag) : real_(real), imag_(imag) {}
  __device__ complex(const complex<float>& z) : real_(z.real_), imag_(z.imag_) {}
  __device__ operator complex<float>() const { return {real_, imag_}; }

  __device__ constexpr Half real() const { return real_; }
  __device__ constexpr Half imag() const { return imag_; }

  __device__ complex& operator+=(const complex& z) { return *this = __wide() += z.__wide(); }
  __device__ complex& operator-=(const complex& z) { return *this = __wide() -= z.__wide(); }
  __device__ complex& operator*=(const complex& z) { return *this = __wide() *= z.__wide(); }

 private:
  __device__ complex<float> __wide() const { return *this; }
};

// clang-format off
#define OPFORGE_OF(Result) template <class T> __device__ constexpr Result
#define OPFORGE_WITH_INTEGER template <class T, class Integer, \
  std::enable_if_t<std::is_floating_point_v<T> && std::is_integral_v<Integer>, int> = 0> \
  __device__ constexpr complex<T>
#define OPFORGE_ARITHMETIC_OF(sign, ...) \
  OPFORGE_OF(complex<T>) operator sign(const complex<T>& z, const complex<T>& w) { return complex<T>(z) sign##= w; } \
  OPFORGE_OF(complex<T>) operator sign(const complex<T>& z, const T& x) { return complex<T>(z) sign##= x; } \
  OPFORGE_OF(complex<T>) operator sign(const T& x, const complex<T>& z) { return __VA_ARGS__; } \
  OPFORGE_WITH_INTEGER operator sign(const complex<T>& z, const Integer& n) { return z sign T(n); } \
  OPFORGE_WITH_INTEGER operator sign(const Integer& n, const complex<T>& z) { return T(n) sign z; }
OPFORGE_OF(complex<T>) operator+(const complex<T>& z) { return z; }
OPFORGE_OF(complex<T>) operator-(const complex<T>& z) { return complex<T>(-z.real_, -z.imag_); }
OPFORGE_ARITHMETIC_OF(+, complex<T>(x + z.real_, z.imag_))
OPFORGE_ARITHMETIC_OF(-, (-z) += x)
OPFORGE_ARITHMETIC_OF(*, complex<T>(z) *= x)
OPFORGE_ARITHMETIC_OF(/, complex<T>(x, T()) /= z)
OPFORGE_OF(bool) operator==(const complex<T>& z, const complex<T>& w) { return z.real_ == w.real_ && z.imag_ == w.imag_; }
OPFORGE_OF(bool) operator==(const complex<T>& z, const T& x) { return z.real_ == x && z.imag_ == T(); }
OPFORGE_OF(bool) operator==(const T& x, const complex<T>& z) { return z.real_ == x && z.imag_ == T(); }
OPFORGE_OF(bool) operator!=(const complex<T>& z, const complex<T>& w) { return !(z == w); }
OPFORGE_OF(bool) operator!=(const complex<T>& z, const T& x) { return !(z == x); }
OPFORGE_OF(bool) operator!=(const T& x, const complex<T>& z) { return !(z == x); }

template <class T> struct is_complex : std::false_type {};
template <class T> struct is_complex<complex<T>> : std::true_type {};
template <class T> struct scalar_value_type : std::type_identity<T> {};
template <class T> struct scalar_value_type<complex<T>> : std::type_identity<T> {};

}  // namespace c10

namespace torch { namespace headeronly { using c10::complex; } }

namespace std {
template <class T> class complex;
template <class T> struct numeric_limits<c10::complex<T>> : numeric_limits<T> {};
OPFORGE_OF(T) real(const c10::complex<T>& z) { return z.real_; }
OPFORGE_OF(T) imag(const c10::complex<T>& z) { return z.imag_; }
OPFORGE_OF(T) norm(const c10::complex<T>& z) { return z.real_ * z.real_ + z.imag_ * z.imag_; }
OPFORGE_OF(c10::complex<T>) conj(const c10::complex<T>& z) { return c10::complex<T>(z.real_, -z.imag_); }
template <class T> __device__ T abs(const c10::complex<T>& z) { return hypot(z.real_, z.imag_); }
template <class T> __device__ T arg(const c10::complex<T>& z) { return atan2(z.imag_, z.real_); }
template <class T> __device__ bool isnan(const c10::complex<T>& z) { return ::isnan(z.real_) || ::isnan(z.imag_); }
}  // namespace std

namespace c10 {
template <class T> struct is_complex<std::complex<T>> : std::true_type {};
template <class T> struct scalar_value_type<std::complex<T>> : std::type_identity<T> {};
template <class T> __device__ complex<T> polar(const T& size, const T& angle = T()) {
  return {size * cos(angle), size * sin(angle)};
}
}  // namespace c10
#undef OPFORGE_ARITHMETIC_OF
#undef OPFORGE_WITH_INTEGER
#undef OPFORGE_OF
// clang-format on
