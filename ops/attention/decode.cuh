#pragma once

#include "ops/attention/forward.cuh"
#include "ops/device/early_start.cuh"
#include "ops/device/reduce.cuh"

// A few queries would leave most of the GPU idle. So each warp attends to one split of the keys,
// for all the heads that share them, and a second kernel joins the splits.

namespace opforge::attention {

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__(32) decode(const OPFORGE_IN_PLACE Arguments arguments) {
  device::let_later_work_start();
  Engine<T, Pass::decode, Width>::run(arguments, [&](auto& engine, const auto& task) {
    float log_sums[2];
    const Fragment<Width> output = attend<T, Width, Extras>(arguments, engine, task, log_sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const long long plane =
          task.sequence().index * arguments.query_heads + task.head(arguments, half);
      const long long split =
          (plane * arguments.queries + task.token(arguments, half)) * arguments.splits + task.part;
      if (task.exists(arguments, half)) {
        device::store_row(arguments.split_outputs + split * Width, Width, output, half);
        if (lane_index() % 4 == 0) {
          arguments.split_log_sums[split] = log_sums[half];
        }
      }
    }
  });
}

/// The log sum of a query's splits. Every lane must call it.
__device__ inline float joint_log_sum(const float* log_sums, int splits) {
  float own[most_splits / 32];
  float largest = minus_infinity();
#pragma unroll
  for (int at = 0; at < most_splits / 32; ++at) {
    own[at] = 32 * at + lane_index() < splits ? log_sums[32 * at + lane_index()] : minus_infinity();
    largest = fmaxf(largest, own[at]);
  }
  largest = device::warp_max(largest);
  float sum = 0;
#pragma unroll
  for (const float each : own) {
    sum += each == minus_infinity() ? 0 : power_of_two(each - largest);
  }
  return largest + __log2f(device::warp_sum(sum));
}

/// A thread block has one query of one head, and its warps share out the splits.
template <typename T, int Width>
__global__ void __launch_bounds__(32 * most_combining_warps)
    join_splits(const OPFORGE_IN_PLACE Arguments arguments) {
  constexpr int own_size = Width / 32;
  struct alignas(own_size < 4 ? 8 : 16) Own {
    float of[own_size];
  };
  __shared__ Own by_warp[most_combining_warps][32];
  __shared__ float weights[most_combining_warps];
  const auto warps = static_cast<int>(blockDim.x / 32);
  const auto warp = static_cast<int>(threadIdx.x / 32);
  const long long first = static_cast<long long>(blockIdx.x) * arguments.splits;
  const int token = static_cast<int>(blockIdx.x) % arguments.queries;
  const int plane = static_cast<int>(blockIdx.x) / arguments.queries;
  const int batch = plane / arguments.query_heads;
  const int head = plane % arguments.query_heads;
  device::wait_for_earlier_work();

  // All the loads start before the first is needed.
  constexpr int turns = most_splits / most_combining_warps;
  Own parts[turns] = {};
  float log_sums[turns];
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const int split = warp + turn * warps;
    log_sums[turn] = minus_infinity();
    if (split < arguments.splits) {
      parts[turn] = reinterpret_cast<const Own*>(arguments.split_outputs +
                                                 (first + split) * Width)[lane_index()];
      log_sums[turn] = arguments.split_log_sums[first + split];
    }
  }
  float log_sum = joint_log_sum(arguments.split_log_sums + first, arguments.splits);
  Own sum{};
  float total = 0;
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const float weight =
        log_sums[turn] == minus_infinity() ? 0 : power_of_two(log_sums[turn] - log_sum);
    total += weight;
#pragma unroll
    for (int at = 0; at < own_size; ++at) {
      sum.of[at] += weight * parts[turn].of[at];
    }
  }
  by_warp[warp][lane_index()] = sum;
  if (lane_index() == 0) {
    weights[warp] = total;
  }
  __syncthreads();
  if (warp > 0) {
    return;
  }
  for (int other = 1; other < warps; ++other) {
    total += weights[other];
#pragma unroll
    for (int at = 0; at < own_size; ++at) {
      sum.of[at] += by_warp[other][lane_index()].of[at];
    }
  }

  // The weights add up to 1, but for the rounding of a large log sum.
  const float share = add_sink(arguments, head, log_sum);
  const float factor = total == 0 ? 0 : __fdividef(share, total);
  const Matrix& result = arguments.results[0];
  if (const int column = lane_index() * own_size; column < result.size) {
    auto* words = reinterpret_cast<unsigned*>(address_in<T>(result, batch, head, token) + column);
#pragma unroll
    for (int at = 0; at < own_size; at += 2) {
      words[at / 2] = device::pack_pair<T>(sum.of[at] * factor, sum.of[at + 1] * factor);
    }
  }
  if (lane_index() == 0) {
    arguments.log_sums[static_cast<long long>(plane) * arguments.padded_queries + token] =
        as_saved(log_sum);
    if (const LogSums& wanted = arguments.natural_log_sums; wanted.data != nullptr) {
      wanted.data[batch * wanted.batch_stride + head * wanted.head_stride + token] =
          natural(arguments, log_sum);
    }
  }
}

}  // namespace opforge::attention
