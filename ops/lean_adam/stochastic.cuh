#pragma once

#include "ops/fused_adam/adam.cuh"
#include "ops/lean_adam/noise.cuh"

namespace opforge::adam {

/// One of the two nearest values that bf16 has. `noise` is below 2^16.
__device__ inline float rounded_at_random(float value, unsigned noise) {
  return isfinite(value) ? __uint_as_float((__float_as_uint(value) + noise) & 0xffff0000U) : value;
}

struct RoundAtRandom {
  template <typename Tile, typename Values>
  __device__ static void round(const Tensor& tensor, const Tile& tile, Values& param,
                               Values& exp_avg, Values& exp_avg_sq) {
    const Noise noise(tensor);
#pragma unroll
    for (int i = 0; i < Values::size; ++i) {
      const unsigned bits = noise.at(tile.index_of(i));
      param[i] = rounded_at_random(param[i], bits >> 16);
      exp_avg[i] = rounded_at_random(exp_avg[i], (bits & 0xff00U) | 0x80U);
      exp_avg_sq[i] = rounded_at_random(exp_avg_sq[i], (bits & 0xffU) << 8 | 0x80U);
    }
  }
};

}  // namespace opforge::adam
