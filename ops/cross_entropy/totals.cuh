#pragma once

#include "ops/cross_entropy/arguments.hpp"
#include "ops/device/reduce.cuh"
#include "ops/device/row.cuh"

// The small kernels that come before and after the chunks.

namespace opforge::cross_entropy {

/// In thread 0 of the one block.
template <typename Term>
__device__ float sum_over(long long tokens, const Term& term) {
  float sum[1] = {};
  for (long long token = threadIdx.x; token < tokens; token += block_threads) {
    sum[0] += term(token);
  }
  device::block_sum<block_threads>(sum);
  return sum[0];
}

__global__ void __launch_bounds__(block_threads) count_tokens(const CountArguments arguments) {
  const float count = sum_over(arguments.tokens, [&](long long token) {
    return arguments.labels[token] != arguments.ignore_index ? 1.0F : 0.0F;
  });
  if (threadIdx.x == 0) {
    *arguments.count = count;
  }
}

__global__ void __launch_bounds__(block_threads) sum_losses(const SumArguments arguments) {
  const float sum =
      sum_over(arguments.tokens, [&](long long token) { return arguments.losses[token]; });
  if (threadIdx.x == 0) {
    *arguments.loss = arguments.divisor != nullptr ? sum / *arguments.divisor : sum;
  }
}

/// Multiplies a gradient by the loss's own, which is mostly 1.
template <typename T>
__global__ void __launch_bounds__(block_threads, 2) rescale(const RescaleArguments arguments) {
  using device::vector_size;
  const bool clears = arguments.factor == nullptr;
  const float factor = clears ? 0 : *arguments.factor;
  if (factor == 1) {
    return;
  }
  const auto scale = [&](const auto& row) {
    const device::Floats values = clears ? device::Floats{} : row.load(0);
    row.store(0, device::each([&](int at) { return values[at] * factor; }));
  };
  long long first = (1LL * blockIdx.x * block_threads + threadIdx.x) * vector_size;
  for (; first + vector_size <= arguments.count;
       first += 1LL * gridDim.x * block_threads * vector_size) {
    scale(device::Row<T, true>(arguments.values, first, vector_size));
  }
  if (first < arguments.count) {
    scale(
        device::Row<T, false>(arguments.values, first, static_cast<int>(arguments.count - first)));
  }
}

}  // namespace opforge::cross_entropy
