#pragma once

// Under NVRTC, CCCL makes int64_t a `long long` and int_fast32_t an `int`, where nvcc has a `long`
// for both: sizes and overloads would differ. So it declares its own under other names.

#if __has_include(<cuda/std/cstdint>)
#define int64_t opforge_cccl_int64_t
#define uint64_t opforge_cccl_uint64_t
#define int_fast16_t opforge_cccl_int_fast16_t
#define uint_fast16_t opforge_cccl_uint_fast16_t
#define int_fast32_t opforge_cccl_int_fast32_t
#define uint_fast32_t opforge_cccl_uint_fast32_t
#define int_fast64_t opforge_cccl_int_fast64_t
#define uint_fast64_t opforge_cccl_uint_fast64_t
#define int_least64_t opforge_cccl_int_least64_t
#define uint_least64_t opforge_cccl_uint_least64_t
#define intptr_t opforge_cccl_intptr_t
#define uintptr_t opforge_cccl_uintptr_t
#define intmax_t opforge_cccl_intmax_t
#define uintmax_t opforge_cccl_uintmax_t
// With this one read first, the `offsetof` below replaces CCCL's, which is no constant expression.
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#undef int64_t
#undef uint64_t
#undef int_fast16_t
#undef uint_fast16_t
#undef int_fast32_t
#undef uint_fast32_t
#undef int_fast64_t
#undef uint_fast64_t
#undef int_least64_t
#undef uint_least64_t
#undef intptr_t
#undef uintptr_t
#undef intmax_t
#undef uintmax_t

#include "prelude/c_types.cuh"

// They belong in a namespace whose name depends on CCCL's release.
#ifdef _CCCL_BEGIN_NAMESPACE_CUDA_STD
_CCCL_BEGIN_NAMESPACE_CUDA_STD
#else
_LIBCUDACXX_BEGIN_NAMESPACE_STD
#endif
using ::int64_t;
using ::int_fast16_t;
using ::int_fast32_t;
using ::int_fast64_t;
using ::int_least64_t;
using ::intmax_t;
using ::intptr_t;
using ::uint64_t;
using ::uint_fast16_t;
using ::uint_fast32_t;
using ::uint_fast64_t;
using ::uint_least64_t;
using ::uintmax_t;
using ::uintptr_t;
#ifdef _CCCL_BEGIN_NAMESPACE_CUDA_STD
_CCCL_END_NAMESPACE_CUDA_STD
#else
_LIBCUDACXX_END_NAMESPACE_STD
#endif
#endif
