#pragma once

#include "ops/device/reduce.cuh"
#include "ops/fused_lamb/arguments.hpp"
#include "ops/optimizer/moment.cuh"
#include "ops/optimizer/tile.cuh"

// A tensor's step size depends on the norm of its whole update, so there are two passes. The second
// works the update out again from the state, which is cheaper than writing it down and reading it.

namespace opforge::lamb {

__device__ inline float update_of(const Hyperparameters& hyper, float param, float exp_avg,
                                  float exp_avg_sq) {
  return exp_avg / (sqrtf(exp_avg_sq + hyper.epsilon_inside_root) + hyper.epsilon_outside_root) +
         hyper.weight_decay * param;
}

/// Advances the state, and sums each tile's squares.
template <typename T, typename Grad>
__global__ void __launch_bounds__(device::tile_threads, device::least_blocks)
    measure(const Arguments arguments) {
  const Hyperparameters& hyper = arguments.hyper;
  const int slot = slot_of(arguments.table, blockIdx.x);
  const Tensor& tensor = arguments.table.entries[slot];
  const auto* const params = static_cast<const T*>(tensor.param);
  const auto* const grads = static_cast<const Grad*>(tensor.grad);

  float squares[2] = {0.0F, 0.0F};
  const auto measure_tile = [&](const auto& tile) {
    const auto param = tile.load(params);
    const auto grad = tile.load(grads);
    auto exp_avg = tile.load(tensor.exp_avg);
    auto exp_avg_sq = tile.load(tensor.exp_avg_sq);
    const float unscale =
        1.0F / (hyper.grad_scale * device::value_or(hyper.device_grad_scale, 1.0F));
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const float unscaled = grad[i] * unscale;
      exp_avg[i] = advanced(exp_avg[i], hyper.first, unscaled);
      exp_avg_sq[i] = advanced(exp_avg_sq[i], hyper.second, unscaled * unscaled);
      // With an epsilon of 0, what lies past the tensor's end would be 0 / 0.
      const float update =
          tile.holds(i) ? update_of(hyper, param[i], exp_avg[i], exp_avg_sq[i]) : 0.0F;
      squares[0] += param[i] * param[i];
      squares[1] += update * update;
    }
    tile.store(tensor.exp_avg, exp_avg);
    tile.store(tensor.exp_avg_sq, exp_avg_sq);
  };
  device::with_tile<width>(tensor.extent, blockIdx.x - arguments.table.first_tile[slot],
                           measure_tile, params, grads, tensor.exp_avg, tensor.exp_avg_sq);
  device::block_sum<device::tile_threads>(squares);
  if (threadIdx.x == 0) {
    arguments.squares[blockIdx.x] = {squares[0], squares[1]};
  }
}

/// One block for each tensor.
__global__ void __launch_bounds__(ratio_threads) find_ratios(const Arguments arguments) {
  const unsigned end = arguments.table.first_tile[blockIdx.x + 1];
  float squares[2] = {0.0F, 0.0F};
#pragma unroll 4
  for (unsigned tile = arguments.table.first_tile[blockIdx.x] + threadIdx.x; tile < end;
       tile += ratio_threads) {
    squares[0] += arguments.squares[tile].param;
    squares[1] += arguments.squares[tile].update;
  }
  device::block_sum<ratio_threads>(squares);
  if (threadIdx.x == 0 && arguments.totals != nullptr) {
    arguments.totals[arguments.table.entries[blockIdx.x].ratio - arguments.ratios] = {squares[0],
                                                                                      squares[1]};
  } else if (threadIdx.x == 0) {
    const float ratio = sqrtf(squares[0]) / sqrtf(squares[1]);
    const float clamped = fminf(fmaxf(ratio, arguments.hyper.min_ratio), arguments.hyper.max_ratio);
    *arguments.table.entries[blockIdx.x].ratio =
        squares[0] == 0.0F || squares[1] == 0.0F ? 1.0F : clamped;
  }
}

template <typename T, typename Grad>
__global__ void __launch_bounds__(device::tile_threads) apply(const Arguments arguments) {
  // Last tile first: what `measure` touched last is still in the L2 cache.
  const unsigned index = arguments.table.tile_count - 1 - blockIdx.x;
  const int slot = slot_of(arguments.table, index);
  const Tensor& tensor = arguments.table.entries[slot];
  auto* const params = static_cast<T*>(tensor.param);
  auto* const copies = static_cast<Grad*>(tensor.param_copy);

  const auto apply_tile = [&](const auto& tile) {
    auto param = tile.load(params);
    const auto exp_avg = tile.load(tensor.exp_avg);
    const auto exp_avg_sq = tile.load(tensor.exp_avg_sq);
    const float step_size = tensor.step_size * *tensor.ratio;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      param[i] -= step_size * update_of(arguments.hyper, param[i], exp_avg[i], exp_avg_sq[i]);
    }
    tile.store(params, param);
    if (copies != nullptr) {
      tile.store(copies, param);
    }
  };
  device::with_tile<width>(tensor.extent, index - arguments.table.first_tile[slot], apply_tile,
                           params, copies, tensor.exp_avg, tensor.exp_avg_sq);
}

}  // namespace opforge::lamb
