// What nvcc gives host code, and Clang gives only the GPU's. It comes before every .cu file.

#pragma once

// A module is for every GPU. With a list, CUB's host code would refuse all others.
#undef __CUDA_ARCH_LIST__

#include <__clang_cuda_runtime_wrapper.h>

// As with fmin, a NaN gives the other.
#define OPFORGE_CHOICE(name, beats, Result, First, Second)         \
  static inline __host__ Result name(First first, Second second) { \
    const Result a = first, b = second;                            \
    return b beats a || a != a ? b : a;                            \
  }
#define OPFORGE_MIN_AND_MAX(...) \
  OPFORGE_CHOICE(min, <, __VA_ARGS__) OPFORGE_CHOICE(max, >, __VA_ARGS__)
#define OPFORGE_PAIRS(Narrow, Wide)           \
  OPFORGE_MIN_AND_MAX(Narrow, Narrow, Narrow) \
  OPFORGE_MIN_AND_MAX(Wide, Wide, Wide)       \
  OPFORGE_MIN_AND_MAX(Wide, Narrow, Wide)     \
  OPFORGE_MIN_AND_MAX(Wide, Wide, Narrow)
OPFORGE_PAIRS(int, unsigned)
OPFORGE_PAIRS(long, unsigned long)
OPFORGE_PAIRS(long long, unsigned long long)
OPFORGE_PAIRS(float, double)
#undef OPFORGE_PAIRS
#undef OPFORGE_MIN_AND_MAX
#undef OPFORGE_CHOICE
