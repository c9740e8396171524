#pragma once

// <tuple>, from CCCL.

#if __has_include(<cuda/std/tuple>)
#include <cuda/std/tuple>

namespace std {
using ::cuda::std::apply;
using ::cuda::std::forward_as_tuple;
using ::cuda::std::get;
using ::cuda::std::make_tuple;
using ::cuda::std::tie;
using ::cuda::std::tuple;
using ::cuda::std::tuple_element_t;
}  // namespace std
#endif
