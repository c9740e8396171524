#pragma once

// <cmath>, and the functions of <cstdio>, <cstdlib> and <cstring> that a GPU has. NVRTC declares
// them all, but not in `std`.

#define INFINITY __INFINITY__
#define NAN __NAN__
#define MAXFLOAT 0x1.fffffep127F
#define HUGE_VALF INFINITY
#define HUGE_VAL static_cast<double>(INFINITY)

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#ifndef OPFORGE_INSPECTING
// With an integer, or with a float and a double, these work in double. NVRTC's own overloads leave
// that ambiguous. Where one of those fits exactly, it is preferred to a template.
// clang-format off
namespace opforge_prelude {
template <class T, class = int> struct Number {};
template <class T> struct Number<T, decltype(int(T() % 1))> { using Whole = double; using Any = double; };
template <> struct Number<float> { using Any = double; };
template <> struct Number<double> { using Any = double; };
}  // namespace opforge_prelude

#define OPFORGE_OF_ONE(name) template <class T, class = typename opforge_prelude::Number<T>::Whole> \
  __device__ auto name(T x) -> decltype(name(0.0)) { return name(double(x)); }
#define OPFORGE_TEST(name) template <class T, class = typename opforge_prelude::Number<T>::Whole> \
  __device__ bool name(T x) { return name(double(x)); }
#define OPFORGE_OF_TWO(name) template <class T, class U, class = typename opforge_prelude::Number<T>::Any> \
  __device__ typename opforge_prelude::Number<U>::Any name(T x, U y) { return name(double(x), double(y)); }
#define OPFORGE_WITH(name, Second) template <class T> \
  __device__ typename opforge_prelude::Number<T>::Whole name(T x, Second y) { return name(double(x), y); }
OPFORGE_OF_ONE(sqrt) OPFORGE_OF_ONE(cbrt) OPFORGE_OF_ONE(exp) OPFORGE_OF_ONE(exp2) OPFORGE_OF_ONE(expm1)
OPFORGE_OF_ONE(log) OPFORGE_OF_ONE(log2) OPFORGE_OF_ONE(log10) OPFORGE_OF_ONE(log1p) OPFORGE_OF_ONE(logb)
OPFORGE_OF_ONE(sin) OPFORGE_OF_ONE(cos) OPFORGE_OF_ONE(tan) OPFORGE_OF_ONE(asin) OPFORGE_OF_ONE(acos)
OPFORGE_OF_ONE(atan) OPFORGE_OF_ONE(sinh) OPFORGE_OF_ONE(cosh) OPFORGE_OF_ONE(tanh) OPFORGE_OF_ONE(asinh)
OPFORGE_OF_ONE(acosh) OPFORGE_OF_ONE(atanh) OPFORGE_OF_ONE(ceil) OPFORGE_OF_ONE(floor) OPFORGE_OF_ONE(round)
OPFORGE_OF_ONE(trunc) OPFORGE_OF_ONE(rint) OPFORGE_OF_ONE(nearbyint) OPFORGE_OF_ONE(fabs) OPFORGE_OF_ONE(erf)
OPFORGE_OF_ONE(erfc) OPFORGE_OF_ONE(lgamma) OPFORGE_OF_ONE(tgamma) OPFORGE_OF_ONE(ilogb) OPFORGE_OF_ONE(lrint)
OPFORGE_OF_ONE(llrint) OPFORGE_OF_ONE(lround) OPFORGE_OF_ONE(llround)
OPFORGE_TEST(isnan) OPFORGE_TEST(isinf) OPFORGE_TEST(isfinite) OPFORGE_TEST(signbit)
OPFORGE_OF_TWO(pow) OPFORGE_OF_TWO(fmax) OPFORGE_OF_TWO(fmin) OPFORGE_OF_TWO(fmod) OPFORGE_OF_TWO(fdim)
OPFORGE_OF_TWO(atan2) OPFORGE_OF_TWO(hypot) OPFORGE_OF_TWO(copysign) OPFORGE_OF_TWO(remainder)
OPFORGE_OF_TWO(nextafter) OPFORGE_WITH(ldexp, int) OPFORGE_WITH(scalbn, int) OPFORGE_WITH(frexp, int*)
template <class T, class U, class V, class = typename opforge_prelude::Number<T>::Any,
          class = typename opforge_prelude::Number<U>::Any>
__device__ typename opforge_prelude::Number<V>::Any fma(T x, U y, V z) { return fma(double(x), double(y), double(z)); }
#undef OPFORGE_OF_ONE
#undef OPFORGE_TEST
#undef OPFORGE_OF_TWO
#undef OPFORGE_WITH

// For an `int` exponent NVRTC's pow stays in float, where nvcc's works in double. And NVRTC 12.0
// cannot link it.
#if defined(OPFORGE_INT64_IS_LONG) || (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8)
template <class T, class U, class = typename opforge_prelude::Number<T>::Any>
__device__ typename opforge_prelude::Number<U>::Any opforge_pow(T x, U y) { return pow(double(x), double(y)); }
__device__ inline double opforge_pow(double x, double y) { return pow(x, y); }
__device__ inline float opforge_pow(float x, float y) { return powf(x, y); }
#ifndef OPFORGE_INT64_IS_LONG
__device__ inline float opforge_pow(float x, int y) { return powf(x, float(y)); }
#endif
#define pow opforge_pow
#endif
// clang-format on

namespace std {
// clang-format off
using ::abs; using ::acos; using ::acosf; using ::acosh; using ::acoshf; using ::asin;
using ::asinf; using ::asinh; using ::asinhf; using ::atan; using ::atan2; using ::atan2f;
using ::atanf; using ::atanh; using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil;
using ::ceilf; using ::copysign; using ::copysignf; using ::cos; using ::cosf; using ::cosh;
using ::coshf; using ::erf; using ::erfc; using ::erfcf; using ::erff; using ::exp; using ::exp2;
using ::exp2f; using ::expf; using ::expm1; using ::expm1f; using ::fabs; using ::fabsf;
using ::fdim; using ::fdimf; using ::floor; using ::floorf; using ::fma; using ::fmaf;
using ::fmax; using ::fmaxf; using ::fmin; using ::fminf; using ::fmod; using ::fmodf;
using ::free; using ::frexp; using ::frexpf; using ::hypot; using ::hypotf; using ::ilogb;
using ::ilogbf; using ::isfinite; using ::isinf; using ::isnan; using ::labs; using ::ldexp;
using ::ldexpf; using ::lgamma; using ::lgammaf; using ::llabs; using ::llrint; using ::llrintf;
using ::llround; using ::llroundf; using ::log; using ::log10; using ::log10f; using ::log1p;
using ::log1pf; using ::log2; using ::log2f; using ::logb; using ::logbf; using ::logf;
using ::lrint; using ::lrintf; using ::lround; using ::lroundf; using ::malloc; using ::memcpy;
using ::memset; using ::modf; using ::modff; using ::nan; using ::nanf; using ::nearbyint;
using ::nearbyintf; using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
using ::printf; using ::remainder; using ::remainderf; using ::remquo; using ::remquof;
using ::rint; using ::rintf; using ::round; using ::roundf; using ::scalbn; using ::scalbnf;
using ::signbit; using ::sin; using ::sinf; using ::sinh; using ::sinhf; using ::sqrt;
using ::sqrtf; using ::tan; using ::tanf; using ::tanh; using ::tanhf; using ::tgamma;
using ::tgammaf; using ::trunc; using ::truncf;
// clang-format on
}  // namespace std
#endif
