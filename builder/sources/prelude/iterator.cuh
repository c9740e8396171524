#pragma once

// The traits of <iterator>, for the headers of CUB's kernels in CUDA 12.

#if !defined(OPFORGE_INSPECTING) && __has_include(<cuda/std/iterator>)
#include <cuda/std/iterator>

#include "prelude/utility.cuh"

namespace std {
using ::cuda::std::iterator_traits;
using ::cuda::std::random_access_iterator_tag;
}  // namespace std
#endif
