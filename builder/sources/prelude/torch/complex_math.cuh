#pragma once

// The functions of <c10/util/complex_math.h>. PyTorch takes them from Thrust and these come from
// CCCL's other complex type, so a result may differ in its last bits.

#include "prelude/cmath.cuh"
#include "prelude/torch/complex.cuh"

#if !defined(OPFORGE_INSPECTING) && __has_include(<cuda/std/complex>)
#include <cuda/std/complex>

namespace c10_complex_math {

// clang-format off
#define OPFORGE_OF_ONE(name) template <class T> \
  __device__ c10::complex<T> name(const c10::complex<T>& z) { \
    return c10::complex<T>(::cuda::std::name(::cuda::std::complex<T>(z.real_, z.imag_))); }
OPFORGE_OF_ONE(exp) OPFORGE_OF_ONE(log) OPFORGE_OF_ONE(log10) OPFORGE_OF_ONE(sqrt)
OPFORGE_OF_ONE(sin) OPFORGE_OF_ONE(cos) OPFORGE_OF_ONE(tan) OPFORGE_OF_ONE(asin)
OPFORGE_OF_ONE(acos) OPFORGE_OF_ONE(atan) OPFORGE_OF_ONE(sinh) OPFORGE_OF_ONE(cosh)
OPFORGE_OF_ONE(tanh) OPFORGE_OF_ONE(asinh) OPFORGE_OF_ONE(acosh) OPFORGE_OF_ONE(atanh)
#undef OPFORGE_OF_ONE
    // clang-format on

    template <class T>
    __device__ c10::complex<T> log2(const c10::complex<T>& z) {
  return log(z) / T(M_LN2);
}
template <class T>
__device__ c10::complex<T> pow(const c10::complex<T>& z, const c10::complex<T>& w) {
  return exp(log(z) * w);
}
template <class T>
__device__ c10::complex<T> pow(const c10::complex<T>& z, const std::type_identity_t<T>& x) {
  return exp(log(z) * x);
}
template <class T>
__device__ c10::complex<T> pow(const std::type_identity_t<T>& x, const c10::complex<T>& z) {
  return exp(::log(x) * z);
}

}  // namespace c10_complex_math

// clang-format off
#define OPFORGE_USE(name) using c10_complex_math::name; namespace std { using c10_complex_math::name; }
OPFORGE_USE(exp) OPFORGE_USE(log) OPFORGE_USE(log10) OPFORGE_USE(log2) OPFORGE_USE(sqrt)
OPFORGE_USE(pow) OPFORGE_USE(sin) OPFORGE_USE(cos) OPFORGE_USE(tan) OPFORGE_USE(asin)
OPFORGE_USE(acos) OPFORGE_USE(atan) OPFORGE_USE(sinh) OPFORGE_USE(cosh) OPFORGE_USE(tanh)
OPFORGE_USE(asinh) OPFORGE_USE(acosh) OPFORGE_USE(atanh)
#undef OPFORGE_USE
// clang-format on
#endif
