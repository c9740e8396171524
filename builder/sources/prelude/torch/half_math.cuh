#pragma once

// <c10/util/BFloat16-math.h>. With it, std's functions round their result to the argument's type.

#include "prelude/cmath.cuh"
#include "prelude/torch/half.cuh"

#ifndef OPFORGE_INSPECTING
namespace std {

// clang-format off
#define OPFORGE_ROUNDED(name) template <class T> \
  __device__ c10::__if_sixteen_bits<T> name(T x) { return ::name(float(x)); }
OPFORGE_ROUNDED(abs) OPFORGE_ROUNDED(acos) OPFORGE_ROUNDED(asin) OPFORGE_ROUNDED(atan)
OPFORGE_ROUNDED(atanh) OPFORGE_ROUNDED(ceil) OPFORGE_ROUNDED(cos) OPFORGE_ROUNDED(cosh)
OPFORGE_ROUNDED(erf) OPFORGE_ROUNDED(erfc) OPFORGE_ROUNDED(exp) OPFORGE_ROUNDED(expm1)
OPFORGE_ROUNDED(floor) OPFORGE_ROUNDED(lgamma) OPFORGE_ROUNDED(log) OPFORGE_ROUNDED(log10)
OPFORGE_ROUNDED(log1p) OPFORGE_ROUNDED(log2) OPFORGE_ROUNDED(nearbyint) OPFORGE_ROUNDED(sin)
OPFORGE_ROUNDED(sinh) OPFORGE_ROUNDED(sqrt) OPFORGE_ROUNDED(tan) OPFORGE_ROUNDED(tanh)
OPFORGE_ROUNDED(trunc)
#undef OPFORGE_ROUNDED
template <class T> __device__ c10::__if_sixteen_bits<T> rsqrt(T x) { return 1.0 / ::sqrtf(x); }
template <class T> __device__ c10::__if_sixteen_bits<T> pow(T x, T y) { return ::powf(x, y); }
template <class T> __device__ c10::__if_sixteen_bits<T> pow(T x, double y) { return ::pow(double(x), y); }
template <class T> __device__ c10::__if_sixteen_bits<T> fmod(T x, T y) { return ::fmodf(x, y); }
// Without this, the step would be a float's.
template <class T> c10::__if_sixteen_bits<T> nextafter(T from, T to) = delete;
// clang-format on

}  // namespace std
#endif
