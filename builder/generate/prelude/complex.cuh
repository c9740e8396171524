#pragma once

// <complex>, from CCCL.

#if __has_include(<cuda/std/complex>)
#include <cuda/std/complex>

namespace std {
using ::cuda::std::complex;
using ::cuda::std::conj;
using ::cuda::std::imag;
using ::cuda::std::norm;
using ::cuda::std::polar;
using ::cuda::std::real;
}  // namespace std
#endif
