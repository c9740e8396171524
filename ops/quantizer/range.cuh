#pragma once

#include "ops/device/reduce.cuh"
#include "ops/quantizer/codes.cuh"

namespace opforge::quantizer {

/// A NaN wins, so that it spoils its group and a check for overflow still finds it.
__device__ inline float larger(float left, float right) {
#if OPFORGE_SM >= 80
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
  return result;
#else
  return left > right || isnan(left) ? left : right;
#endif
}

/// The largest of some numbers, and the largest of their negatives.
struct Range {
  float above = __uint_as_float(0xff800000U);
  float below = __uint_as_float(0xff800000U);

  __device__ void add(float value) {
    above = larger(above, value);
    below = larger(below, -value);
  }

  // Halved first, since the sum might overflow.
  [[nodiscard]] __device__ float middle() const { return above / 2 - below / 2; }
  [[nodiscard]] __device__ float radius(bool about_middle) const {
    return about_middle ? above / 2 + below / 2 : larger(above, below);
  }
};

/// Finds the range of vectors.
template <typename T, bool InPairs = (sizeof(T) == 2 && OPFORGE_SM >= 80)>
class ExtremesOf {
 public:
  __device__ void add(const Vector<T>& vector) {
    const Floats values = vector.widened();
#pragma unroll
    for (int at = 0; at < vector_size; ++at) {
      range_.add(values[at]);
    }
  }
  [[nodiscard]] __device__ Range range() const { return range_; }

 private:
  Range range_;
};

template <typename T>
class ExtremesOf<T, true> {
 public:
  __device__ void add(const Vector<T>& vector) {
#pragma unroll
    for (const unsigned pair : vector.words) {
      if constexpr (device::is_bf16<T>) {
        asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(highs_) : "r"(pair));
        asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(lows_) : "r"(pair));
      } else {
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(highs_) : "r"(pair));
        asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(lows_) : "r"(pair));
      }
    }
  }
  [[nodiscard]] __device__ Range range() const {
    const Floats ends = Vector<T>{{highs_, lows_}}.widened();
    return {larger(ends[0], ends[1]), larger(-ends[2], -ends[3])};
  }

 private:
  static constexpr unsigned infinities = device::is_bf16<T> ? 0x7f807f80 : 0x7c007c00;
  unsigned highs_ = infinities | 0x80008000;
  unsigned lows_ = infinities;
};

/// A range as integers that sort as its floats do, with zero below all of them and a NaN above.
struct SortableRange {
  unsigned above;
  unsigned below;

  __device__ static unsigned key_of(float value) {
    const unsigned bits = __float_as_uint(value);
    return isnan(value) ? ~0U : bits ^ (bits >> 31 == 0 ? 0x80000000U : ~0U);
  }
  __device__ static float number_of(unsigned key) {
    return __uint_as_float(key ^ (key >> 31 == 0 ? ~0U : 0x80000000U));
  }
  [[nodiscard]] __device__ Range decoded() const { return {number_of(above), number_of(below)}; }

  /// Over each run of that many lanes, a power of two.
  [[nodiscard]] __device__ SortableRange over_lanes(unsigned lanes) const {
#if OPFORGE_SM >= 80
    if (lanes == device::warp_threads) {
      return {__reduce_max_sync(device::all_lanes, above),
              __reduce_max_sync(device::all_lanes, below)};
    }
#endif
    SortableRange all = *this;
#pragma unroll 1
    for (int distance = 1; distance < static_cast<int>(lanes); distance *= 2) {
      all.above = umax(all.above, __shfl_xor_sync(device::all_lanes, all.above, distance));
      all.below = umax(all.below, __shfl_xor_sync(device::all_lanes, all.below, distance));
    }
    return all;
  }
};

/// Every thread of the block calls it, once. A team is a power of two or a number of whole warps.
__device__ inline SortableRange range_of_team(const Range& own) {
  constexpr unsigned warp = device::warp_threads;
  const SortableRange keys{SortableRange::key_of(own.above), SortableRange::key_of(own.below)};
  if (blockDim.x <= warp) {
    return keys.over_lanes(blockDim.x);
  }
  __shared__ SortableRange by_warp[warp];
  SortableRange* of_team = by_warp + threadIdx.y * blockDim.x / warp;
  const unsigned lane = threadIdx.x % warp;
  const SortableRange of_warp = keys.over_lanes(warp);
  if (lane == 0) {
    of_team[threadIdx.x / warp] = of_warp;
  }
  __syncthreads();
  return of_team[lane < blockDim.x / warp ? lane : 0].over_lanes(warp);
}

}  // namespace opforge::quantizer
