#pragma once

#include "ops/transformer_inference/rows.cuh"

// What happens to a new token's queries and keys before attention.

namespace opforge::decoder {

/// `threads` share the work, of which this is the `nth`.
__device__ inline void fill_angles(float2* angles, const Attention& attention, int position,
                                   int nth, int threads) {
  for (int pair = nth; pair < attention.pairs; pair += threads) {
    // The GPU's own sine is accurate only near 0, so whole turns come off first, in two parts.
    const float angle = __fmul_rn(static_cast<float>(position), attention.frequencies[pair]);
    const float turns = rintf(angle * 0.15915494F);
    const float rest = fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle));
    angles[pair] = {__cosf(rest) * attention.rotary_factor, __sinf(rest) * attention.rotary_factor};
  }
}

/// A warp normalizes and rotates one head. The two places may be the same.
template <typename T, int Width>
__device__ void prepare_head(T* destination, const T* source, const Model& model,
                             const Attention& attention, bool is_key, const float2* angles) {
  constexpr int count = Width / warp_threads;
  const int size = model.head_size;
  const int pairs = attention.pairs;
  const Norm& norm = is_key ? attention.norms[1] : attention.norms[0];
  const auto* weights = static_cast<const T*>(norm.weight);
  const auto weighted = [&](float value, int index) {
    return weights != nullptr ? value * (device::to_float(weights[index]) + model.weight_offset)
                              : value;
  };
  float results[count] = {};
  float squares = 0;
#pragma unroll
  for (int at = 0; at < count; ++at) {
    const int index = at * warp_threads + lane_index();
    if (index < size) {
      const float value = device::to_float(source[index]);
      squares += value * value;
      results[at] = weighted(value, index);
    }
    if (index < 2 * pairs) {
      const bool is_first = index < pairs;
      const int partner = is_first ? index + pairs : index - pairs;
      const float2 angle = angles[is_first ? index : partner];
      const float other = weighted(device::to_float(source[partner]), partner);
      results[at] = results[at] * angle.x + other * (is_first ? -angle.y : angle.y);
    }
  }
  float factor = 1;
  if (norm.kind != Norm::Kind::none) {
    factor =
        rsqrtf(__fdividef(device::warp_sum(squares), static_cast<float>(size)) + model.epsilon);
  }
  __syncwarp();
#pragma unroll
  for (int at = 0; at < count; ++at) {
    if (const int index = at * warp_threads + lane_index(); index < size) {
      destination[index] = device::from_float<T>(results[at] * factor);
    }
  }
}

/// Of a key head's first token in the cache, in elements.
__device__ inline long long cache_offset(const Model& model, const Sequences& sequences,
                                         int sequence, int key_head) {
  return static_cast<long long>(sequence * model.key_heads + key_head) * sequences.capacity *
         model.head_size;
}

}  // namespace opforge::decoder
