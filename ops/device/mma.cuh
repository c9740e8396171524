#pragma once

#include "ops/device/fragment.cuh"

// A warp's tensor-core product and its copies, from sm_80 on.

#if OPFORGE_HAS_CP_ASYNC
namespace opforge::device {

/// sum (16 x 8) += left (16 x 16) * right (16 x 8), on 4, 4 and 2 registers.
template <typename T>
__device__ void mma(float* sum, const unsigned* left, const unsigned* right) {
#define OPFORGE_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
  if constexpr (is_bf16<T>) {
    OPFORGE_MMA("bf16");
  } else {
    OPFORGE_MMA("f16");
  }
#undef OPFORGE_MMA
}

/// The dot products of the like rows of two strips: the diagonal of their product, and so rounded
/// as the elements of any other product are.
template <typename T>
class RowDots {
 public:
  /// Takes 16 more columns of each, as left operands.
  __device__ void add(const unsigned (&left)[4], const unsigned (&right)[4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned transposed[2] = {right[half], right[half + 2]};
      mma<T>(sums_[half], left, transposed);
    }
  }

  /// Of one of the lane's two rows. Every lane must call it.
  [[nodiscard]] __device__ float of_row(int half) const {
    const int row = fragment_row(0);
    const float either = row % 2 == 0 ? sums_[half][2 * half] : sums_[half][2 * half + 1];
    return __shfl_sync(all_lanes, either, row / 2, 4);
  }

 private:
  float sums_[2][4] = {};
};

/// Loads four 8 x 8 matrices from shared memory. Each lane gives the address of one row.
template <bool Transposed>
__device__ void load_matrices(unsigned (&words)[4], unsigned address) {
#define OPFORGE_LDMATRIX(option)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])             \
               : "r"(address)                                                               \
               : "memory")
  if constexpr (Transposed) {
    OPFORGE_LDMATRIX(".trans");
  } else {
    OPFORGE_LDMATRIX("");
  }
#undef OPFORGE_LDMATRIX
}

/// Starts to copy 16 bytes to shared memory. Or else it writes zeros, and the source may be
/// anything.
__device__ inline void start_copy(unsigned destination, const void* source, bool exists) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, "
      "absent; }" ::"r"(destination),
      "l"(source), "r"(unsigned{exists})
      : "memory");
}

/// Ends a group of this thread's copies, and waits for the groups before it.
__device__ inline void finish_earlier_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
}

/// Waits for this thread's copies.
__device__ inline void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

}  // namespace opforge::device
#endif
