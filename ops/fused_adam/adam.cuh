#pragma once

#include "ops/fused_adam/rule.cuh"
#include "ops/optimizer/tile.cuh"

namespace opforge::adam {

/// Leaves it to the stores.
struct RoundToNearest {
  __device__ static void round(const auto&... /*unused*/) {}
};

template <typename T, typename State, typename Rounding = RoundToNearest>
__global__ void __launch_bounds__(device::tile_threads, device::least_blocks)
    update(const UpdateArguments arguments) {
  if (device::value_or(arguments.hyper.device_skip, 0.0F) != 0.0F) {
    return;
  }
  const int slot = slot_of(arguments.table, blockIdx.x);
  const Tensor& tensor = arguments.table.entries[slot];
  auto* const params = static_cast<T*>(tensor.param);
  const auto* const grads = static_cast<const T*>(tensor.grad);
  auto* const exp_avgs = static_cast<State*>(tensor.exp_avg);
  auto* const exp_avg_sqs = static_cast<State*>(tensor.exp_avg_sq);
  float* const masters = sizeof(State) > sizeof(T) ? tensor.master : nullptr;

  const auto update_tile = [&](const auto& tile) {
    const auto grad = tile.load(grads);
    auto exp_avg = tile.load(exp_avgs);
    auto exp_avg_sq = tile.load(exp_avg_sqs);
    auto param = masters != nullptr ? tile.load(masters) : tile.load(params);
    const Rule rule(arguments.hyper, tensor);
#pragma unroll
    for (int i = 0; i < decltype(param)::size; ++i) {
      rule.apply(param[i], grad[i], exp_avg[i], exp_avg_sq[i]);
    }
    Rounding::round(tensor, tile, param, exp_avg, exp_avg_sq);
    tile.store(params, param);
    tile.store(exp_avgs, exp_avg);
    tile.store(exp_avg_sqs, exp_avg_sq);
    if (masters != nullptr) {
      tile.store(masters, param);
    }
  };
  device::with_tile<device::vector_bytes / sizeof(State)>(
      tensor.extent, blockIdx.x - arguments.table.first_tile[slot], update_tile, params, grads,
      exp_avgs, exp_avg_sqs, masters);
}

/// Advances step counters, one a thread. It is a launch of its own, ahead of `update`, since every
/// block of a tensor must read the same count.
__global__ void advance(const AdvanceArguments arguments) {
  if (device::value_or(arguments.device_skip, 0.0F) == 0.0F) {
    ++*arguments.counters[threadIdx.x];
  }
}

}  // namespace opforge::adam
