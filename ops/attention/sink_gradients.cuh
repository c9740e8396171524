#pragma once

#include "ops/attention/score_terms.cuh"
#include "ops/device/reduce.cuh"

namespace opforge::attention {

/// A sink is a key whose value is 0, so its dS is minus its weight times the delta. A thread block
/// sums that over a head's queries. The statistics that no pass has written must be zeros.
__global__ void __launch_bounds__(sink_threads) sum_sink_gradients(const Arguments arguments) {
  const auto head = static_cast<int>(blockIdx.x);
  const float sink = arguments.sinks[head] * log2_e;
  const int strips = arguments.padded_queries / strip_size;
  float sum[1] = {};
  for (long long plane = head; plane < arguments.planes; plane += arguments.query_heads) {
    for (auto at = static_cast<int>(threadIdx.x); at < 4 * strips; at += sink_threads) {
      const Statistics& strip = arguments.statistics[plane * strips + at / 4];
      const Statistics::Four log_sums = strip.log_sums[at % 4];
      const Statistics::Four deltas = strip.deltas[at % 4];
#pragma unroll
      for (int own = 0; own < 4; ++own) {
        sum[0] -= deltas.of[own] == 0 ? 0 : power_of_two(sink - log_sums.of[own]) * deltas.of[own];
      }
    }
  }
  device::block_sum<sink_threads>(sum);
  if (threadIdx.x == 0) {
    arguments.sink_gradients[head] = sum[0] / arguments.keep_share;
  }
}

}  // namespace opforge::attention
