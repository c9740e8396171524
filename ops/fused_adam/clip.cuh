#pragma once

#include "ops/device/reduce.cuh"
#include "ops/fused_adam/arguments.hpp"
#include "ops/optimizer/moment.cuh"
#include "ops/optimizer/tile.cuh"

namespace opforge::adam {

template <typename T>
__global__ void __launch_bounds__(device::tile_threads)
    sum_squares(const SquaresArguments arguments) {
  float sum[1] = {0.0F};
  for (unsigned index = blockIdx.x; index < arguments.table.tile_count;
       index += NormWorkspace::blocks) {
    const int slot = slot_of(arguments.table, index);
    const Gradient& gradient = arguments.table.entries[slot];
    const auto* const data = static_cast<const T*>(gradient.data);
    const auto add_tile = [&](const auto& tile) {
      // A tile is summed by itself first, which keeps the chain of roundings short.
      float squares = 0.0F;
      for (const auto fragment = tile.load(data); const float value : fragment.values) {
        squares += value * value;
      }
      sum[0] += squares;
    };
    device::with_tile<device::vector_bytes / sizeof(T), SquaresArguments::depth>(
        gradient.extent, index - arguments.table.first_tile[slot], add_tile, data);
  }
  device::block_sum<device::tile_threads>(sum);
  if (threadIdx.x == 0) {
    float& total = arguments.workspace->sums[blockIdx.x];
    total = arguments.is_first ? sum[0] : total + sum[0];
  }
}

__global__ void __launch_bounds__(NormWorkspace::blocks)
    finish_norm(const NormArguments arguments) {
  float sum[1] = {arguments.has_sums ? arguments.workspace->sums[threadIdx.x] : 0.0F};
  device::block_sum<NormWorkspace::blocks>(sum);
  if (threadIdx.x == 0) {
    const float scale = device::value_or(arguments.device_grad_scale, 1.0F);
    const float norm = sqrtf(sum[0]) / scale;
    // The 1e-6 is PyTorch's. As there, a NaN in the norm reaches every gradient.
    const float excess = (norm + 1e-6F) / arguments.max_norm;
    arguments.workspace->norm = norm;
    arguments.workspace->divisor = excess <= 1.0F ? scale : scale * excess;
  }
}

}  // namespace opforge::adam
