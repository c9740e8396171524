#pragma once

// c10::cuda::compat: CUDA's math functions, overloaded for float and double alone.

#include "prelude/cmath.cuh"
#include "prelude/torch/namespaces.cuh"

#ifndef OPFORGE_INSPECTING
namespace c10 {
namespace cuda {
namespace compat {

// clang-format off
#define OPFORGE_OF_ONE(name, function) \
  __device__ inline float name(float x) { return ::function##f(x); } \
  __device__ inline double name(double x) { return ::function(x); }
#define OPFORGE_OF_TWO(name, function) \
  __device__ inline float name(float x, float y) { return ::function##f(x, y); } \
  __device__ inline double name(double x, double y) { return ::function(x, y); }
OPFORGE_OF_ONE(abs, fabs) OPFORGE_OF_ONE(ceil, ceil) OPFORGE_OF_ONE(floor, floor)
OPFORGE_OF_ONE(exp, exp) OPFORGE_OF_ONE(log, log) OPFORGE_OF_ONE(log1p, log1p)
OPFORGE_OF_ONE(sqrt, sqrt) OPFORGE_OF_ONE(rsqrt, rsqrt) OPFORGE_OF_ONE(tan, tan)
OPFORGE_OF_ONE(tanh, tanh) OPFORGE_OF_ONE(normcdf, normcdf)
OPFORGE_OF_TWO(max, fmax) OPFORGE_OF_TWO(min, fmin) OPFORGE_OF_TWO(pow, pow)
OPFORGE_OF_TWO(copysign, copysign)
#undef OPFORGE_OF_ONE
#undef OPFORGE_OF_TWO
__device__ inline void sincos(float x, float* sine, float* cosine) { ::sincosf(x, sine, cosine); }
__device__ inline void sincos(double x, double* sine, double* cosine) { ::sincos(x, sine, cosine); }
// clang-format on

}  // namespace compat
}  // namespace cuda
}  // namespace c10
#endif
