#pragma once

#include "ops/device/mma.cuh"
#include "ops/device/shared_tile.cuh"
#include "ops/device/vector.cuh"

// The instructions of sm_80 that the decoder uses, each with a stand-in for older targets.

namespace opforge::decoder {

/// The compiler would work out all that follows from `threadIdx` before the first phase, and spill
/// it. It leaves this where it is.
__device__ inline int thread_index() {
  int index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}
__device__ inline int lane_index() {
  return thread_index() % 32;
}

/// Of a fragment's row or column, which four lanes share, and the lane's place among those.
__device__ inline int lane_row() {
  return lane_index() / 4;
}
__device__ inline int lane_quarter() {
  return lane_index() % 4;
}

template <typename T>
__device__ float2 unpack_pair(unsigned word) {
  return {device::to_float(T{static_cast<unsigned short>(word)}),
          device::to_float(T{static_cast<unsigned short>(word >> 16)})};
}

/// A pair of them.
template <typename T>
inline constexpr unsigned ones = device::is_bf16<T> ? 0x3f803f80U : 0x3c003c00U;

/// sum (16 x 8) + left (16 x 16) * right (16 x 8), in the registers that `device::mma` has them in.
template <typename T>
#if OPFORGE_HAS_CP_ASYNC
__device__ float4 multiply_add(float4 sum, uint4 left, uint2 right) {
  float sums[] = {sum.x, sum.y, sum.z, sum.w};
  const unsigned lefts[] = {left.x, left.y, left.z, left.w};
  const unsigned rights[] = {right.x, right.y};
  device::mma<T>(sums, lefts, rights);
  return {sums[0], sums[1], sums[2], sums[3]};
}
#else
__device__ __noinline__ float4 multiply_add(float4 sum, uint4 left, uint2 right) {
#pragma unroll
  for (int at = 0; at < 8; ++at) {
    const auto from = [&](unsigned word, int row) {
      return unpack_pair<T>(__shfl_sync(device::all_lanes, word, 4 * row + at / 2));
    };
    const float2 upper = from(at % 2 == 0 ? left.x : left.z, lane_row());
    const float2 lower = from(at % 2 == 0 ? left.y : left.w, lane_row());
    const float2 even = from(at % 2 == 0 ? right.x : right.y, 2 * lane_quarter());
    const float2 odd = from(at % 2 == 0 ? right.x : right.y, 2 * lane_quarter() + 1);
    const auto added = [](float before, float2 row, float2 column) {
      return fmaf(row.y, column.y, fmaf(row.x, column.x, before));
    };
    sum = {added(sum.x, upper, even), added(sum.y, upper, odd), added(sum.z, lower, even),
           added(sum.w, lower, odd)};
  }
  return sum;
}
#endif

/// Four 8 x 8 matrices in shared memory. Lanes 0 to 7 give the rows of the first, and so on.
template <bool Transposed = false>
__device__ uint4 load_matrices(const char* lanes_row) {
  unsigned words[4];
#if OPFORGE_HAS_CP_ASYNC
  device::load_matrices<Transposed>(words, device::shared_address(lanes_row));
#else
#pragma unroll
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) -> unsigned {
      const unsigned own = device::shared_address(lanes_row);
      const auto distance =
          static_cast<int>(__shfl_sync(device::all_lanes, own, 8 * matrix + row) - own);
      return reinterpret_cast<const unsigned short*>(lanes_row + distance)[column];
    };
    const int pair = 2 * lane_quarter();
    words[matrix] = Transposed ? element(pair, lane_row()) | element(pair + 1, lane_row()) << 16
                               : element(lane_row(), pair) | element(lane_row(), pair + 1) << 16;
  }
#endif
  return {words[0], words[1], words[2], words[3]};
}

/// What the L2 cache does with the source of a copy.
enum class Use {
  usual,
  /// It is the first to leave, so that the small tensors stay.
  once,
  /// Its whole line is fetched, since other blocks want the rest.
  part_of_line,
};

/// Starts to copy a `Word` to shared memory. Unless it `exists`, that gets zeros.
template <Use TheUse = Use::usual, typename Word = uint4>
__device__ void start_copy(void* destination, const void* source, bool exists = true) {
#if OPFORGE_HAS_CP_ASYNC
#define OPFORGE_COPY(before, instruction, after)                                                 \
  asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;" before "cp.async" instruction   \
               " [%0], [%1], %3, absent" after "; }" ::"r"(device::shared_address(destination)), \
               "l"(source), "r"(unsigned{exists}), "n"(sizeof(Word))                             \
               : "memory")
  if constexpr (sizeof(Word) < 16) {
    OPFORGE_COPY("", ".ca.shared.global", "");
  } else if constexpr (TheUse == Use::once) {
    OPFORGE_COPY(".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;",
                 ".cg.shared.global.L2::cache_hint", ", policy");
  } else if constexpr (TheUse == Use::part_of_line) {
    OPFORGE_COPY("", ".cg.shared.global.L2::128B", "");
  } else {
    OPFORGE_COPY("", ".cg.shared.global", "");
  }
#undef OPFORGE_COPY
#else
  *static_cast<Word*>(destination) = exists ? __ldcg(static_cast<const Word*>(source)) : Word{};
#endif
}

/// Ends a group of this thread's copies, and waits until at most `Pending` groups are not done.
template <int Pending = 0>
__device__ void await_copies() {
#if OPFORGE_HAS_CP_ASYNC
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// For a thread that waits for memory to change.
__device__ inline void pause_briefly() {
#if OPFORGE_SM >= 70
  __nanosleep(40);
#endif
}

}  // namespace opforge::decoder
