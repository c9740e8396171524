#pragma once

#include "ops/device/fragment.cuh"
#include "ops/device/shared_tile.cuh"

// The products of a warpgroup, which is four warps with 64 rows, on sm_90a. They run while the
// threads go on: between `begin_products` and `await_products`, their registers must be left alone.

#if OPFORGE_HAS_WGMMA
namespace opforge::device {

/// Describes an operand from its `corner`. `panel_bytes` matters to one that is over a panel wide.
__device__ inline unsigned long long describe_operand(unsigned corner, int panel_bytes) {
  constexpr unsigned long long permuted_by_128_bytes = 1ULL << 62;
  constexpr unsigned long long eight_rows = 8ULL * panel_row_bytes / 16 << 32;
  return permuted_by_128_bytes | eight_rows | (panel_bytes / 16 << 16 | corner / 16);
}

__device__ inline void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
/// Closes a batch.
__device__ inline void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Until at most `Pending` batches, the latest, are still running.
template <int Pending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of these registers across this point.
template <int Columns>
__device__ void pin(Fragment<Columns>& fragment) {
#pragma unroll
  for (float& value : fragment.values) {
    asm volatile("" : "+f"(value)::"memory");
  }
}
template <typename T, int Columns>
__device__ void pin(NarrowFragment<T, Columns>& fragment) {
#pragma unroll
  for (unsigned& word : fragment.words) {
    asm volatile("" : "+r"(word)::"memory");
  }
}

template <typename Each, int Count>
__device__ void pin(Each (&fragments)[Count]) {
#pragma unroll
  for (Each& fragment : fragments) {
    pin(fragment);
  }
}

/// A barrier for the four warps of the thread block's warpgroup number `group`.
__device__ inline void meet_warpgroup(int group) {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");
}

/// Two warpgroups go in turns. One that passes the turn on does not wait.
__device__ inline void take_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(3 + group) : "memory");
}
__device__ inline void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(4 - group) : "memory");
}

/// Stores four 8 x 8 matrices to shared memory. Each lane gives the address of one row.
__device__ inline void store_matrices(unsigned address, const unsigned* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// A warpgroup gives up registers, or takes those given up.
template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// clang-format off
#define OPFORGE_SUMS_8(use, at) use(sum[at]), use(sum[(at) + 1]), use(sum[(at) + 2]), use(sum[(at) + 3]), \
    use(sum[(at) + 4]), use(sum[(at) + 5]), use(sum[(at) + 6]), use(sum[(at) + 7])
#define OPFORGE_SUMS_32(use, at) OPFORGE_SUMS_8(use, at), OPFORGE_SUMS_8(use, (at) + 8), \
    OPFORGE_SUMS_8(use, (at) + 16), OPFORGE_SUMS_8(use, (at) + 24)
#define OPFORGE_FIRST_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OPFORGE_FIRST_64 OPFORGE_FIRST_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OPFORGE_WGMMA(type, use, operands_64, operands_128, ...) \
  if constexpr (Columns == 64) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" OPFORGE_FIRST_32 \
                 "}, " operands_64 : OPFORGE_SUMS_32(use, 0) : __VA_ARGS__); \
  } else { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" OPFORGE_FIRST_64 \
                 "}, " operands_128 : OPFORGE_SUMS_32(use, 0), OPFORGE_SUMS_32(use, 32) : __VA_ARGS__); \
  }
#define OPFORGE_WGMMA_OF_T(...) \
  static_assert(Columns == 64 || Columns == 128); \
  if constexpr (is_bf16<T>) { OPFORGE_WGMMA("bf16", __VA_ARGS__) } else { OPFORGE_WGMMA("f16", __VA_ARGS__) }
#define OPFORGE_WGMMA_NT(...) \
  if constexpr (Adds) { OPFORGE_WGMMA_OF_T("+f", __VA_ARGS__, "n"(1)) } \
  else { OPFORGE_WGMMA_OF_T("=f", __VA_ARGS__, "n"(0)) }

/// sum (64 x Columns) = or += left (64 x 16) * transpose(right (Columns x 16)).
template <typename T, int Columns, bool Adds>
__device__ void start_product_nt(float* sum, unsigned long long left, unsigned long long right) {
  OPFORGE_WGMMA_NT("%32, %33, %34, 1, 1, 0, 0;", "%64, %65, %66, 1, 1, 0, 0;", "l"(left), "l"(right))
}

/// sum (64 x Columns) = or += transpose(left (16 x 64)) * right (16 x Columns).
template <typename T, int Columns, bool Adds>
__device__ void start_product_tn(float* sum, unsigned long long left, unsigned long long right) {
  OPFORGE_WGMMA_NT("%32, %33, %34, 1, 1, 1, 1;", "%64, %65, %66, 1, 1, 1, 1;", "l"(left), "l"(right))
}

/// sum (64 x Columns) += left (64 x 16, in registers) * right (16 x Columns).
template <typename T, int Columns>
__device__ void start_product(float* sum, const unsigned* left, unsigned long long right) {
  OPFORGE_WGMMA_OF_T("+f", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;",
                     "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right))
}
// clang-format on

#undef OPFORGE_WGMMA_NT
#undef OPFORGE_WGMMA_OF_T
#undef OPFORGE_WGMMA
#undef OPFORGE_FIRST_64
#undef OPFORGE_FIRST_32
#undef OPFORGE_SUMS_32
#undef OPFORGE_SUMS_8

}  // namespace opforge::device
#endif
