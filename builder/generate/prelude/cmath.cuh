#pragma once

// <cmath>, and the functions of <cstdio>, <cstdlib> and <cstring> that a GPU has. NVRTC declares
// them all, but not in `std`.

#define INFINITY __INFINITY__
#define NAN __NAN__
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
// An integer counts as a double. NVRTC's overloads leave that ambiguous.
// clang-format off
#define OPFORGE_OF_INTEGER(name) \
  template <class T, class = decltype(T() % 1)> __device__ double name(T x) { return name(double(x)); }
OPFORGE_OF_INTEGER(sqrt) OPFORGE_OF_INTEGER(exp) OPFORGE_OF_INTEGER(exp2) OPFORGE_OF_INTEGER(log)
OPFORGE_OF_INTEGER(log2) OPFORGE_OF_INTEGER(log10) OPFORGE_OF_INTEGER(sin) OPFORGE_OF_INTEGER(cos)
OPFORGE_OF_INTEGER(ceil) OPFORGE_OF_INTEGER(floor) OPFORGE_OF_INTEGER(round) OPFORGE_OF_INTEGER(fabs)
#undef OPFORGE_OF_INTEGER
// clang-format on
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8
    // NVRTC 12.0 declares pow for an integer exponent, and then cannot link it.
    template <class T, class U, class = decltype(T() * 1.0)>
    __device__ double opforge_pow(T base, U exponent) {
  return pow(double(base), double(exponent));
}
template <class U, class = decltype(U() % 1)>
__device__ float opforge_pow(float base, U exponent) {
  return powf(base, float(exponent));
}
__device__ inline float opforge_pow(float base, float exponent) {
  return powf(base, exponent);
}
#define pow opforge_pow
#else
            template <class T, class U, class = decltype(T() % 1)>
            __device__ double pow(T base, U exponent) {
  return pow(double(base), double(exponent));
}
#endif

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
