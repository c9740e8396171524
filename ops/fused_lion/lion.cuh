#pragma once

#include "ops/fused_lion/arguments.hpp"
#include "ops/optimizer/moment.cuh"
#include "ops/optimizer/tile.cuh"

namespace opforge::lion {

template <typename T, typename State>
__global__ void __launch_bounds__(device::tile_threads, device::least_blocks)
    update(const Arguments arguments) {
  const int slot = slot_of(arguments.table, blockIdx.x);
  const Tensor& tensor = arguments.table.entries[slot];
  auto* const params = static_cast<T*>(tensor.param);
  const auto* const grads = static_cast<const T*>(tensor.grad);
  auto* const exp_avgs = static_cast<State*>(tensor.exp_avg);

  const auto update_tile = [&](const auto& tile) {
    auto param = tile.load(params);
    const auto grad = tile.load(grads);
    auto exp_avg = tile.load(exp_avgs);
#pragma unroll
    for (int i = 0; i < decltype(param)::size; ++i) {
      const float blend = advanced(exp_avg[i], arguments.blend, grad[i]);
      // A zero and a NaN are their own signs.
      const float sign = fabsf(blend) > 0 ? copysignf(1, blend) : blend;
      // Without decay an infinite parameter, such as a mask, must not turn into 0 * inf.
      const float decaying = arguments.shrink != 0 ? param[i] : 0;
      param[i] -= arguments.learning_rate * sign + arguments.shrink * decaying;
      exp_avg[i] = advanced(exp_avg[i], arguments.momentum, grad[i]);
    }
    tile.store(params, param);
    tile.store(exp_avgs, exp_avg);
  };
  device::with_tile<device::vector_bytes / sizeof(State)>(
      tensor.extent, blockIdx.x - arguments.table.first_tile[slot], update_tile, params, grads,
      exp_avgs);
}

}  // namespace opforge::lion
