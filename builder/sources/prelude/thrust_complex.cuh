#pragma once

// <thrust/complex.h> needs the host's standard library. CCCL's other complex type does not.

#ifndef OPFORGE_INSPECTING
#include <cuda/std/complex>

namespace thrust {
using ::cuda::std::abs;
using ::cuda::std::arg;
using ::cuda::std::complex;
using ::cuda::std::conj;
using ::cuda::std::cos;
using ::cuda::std::exp;
using ::cuda::std::log;
using ::cuda::std::norm;
using ::cuda::std::polar;
using ::cuda::std::pow;
using ::cuda::std::sin;
using ::cuda::std::sqrt;
}  // namespace thrust
#endif
