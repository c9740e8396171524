#pragma once

#include "ops/device/activations.cuh"
#include "ops/device/row.cuh"
#include "ops/gated_activation/arguments.hpp"

namespace opforge::gated {

using device::each;
using device::Floats;
using device::vector_size;

struct Activated {
  Floats values;
  Floats slopes;
};

template <typename DistributionAt>
__device__ Activated activated_by(const Floats& x, const DistributionAt& distribution_at) {
  Activated result;
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    const device::Distribution there = distribution_at(x[at]);
    result.values[at] = x[at] * there.below;
    result.slopes[at] = there.below + x[at] * there.density;
  }
  return result;
}

template <bool Precise>
__device__ Activated activated(Kind kind, const Floats& x) {
  if (kind == Kind::silu) {
    return activated_by(x, [](float value) { return device::logistic_at<Precise>(value); });
  }
  if (kind == Kind::gelu) {
    return activated_by(x, [](float value) { return device::normal_at(value); });
  }
  return activated_by(x, [](float value) { return device::nearly_normal_at<Precise>(value); });
}

/// A thread takes one vector. A block's x goes along a row, and its y down the rows.
template <typename T, bool Whole, bool IsBackward>
__global__ void __launch_bounds__(block_threads) activate(const Arguments arguments) {
  const long long row =
      static_cast<long long>(blockIdx.x / arguments.blocks_across) * blockDim.y + threadIdx.y;
  const int column =
      static_cast<int>(blockIdx.x % arguments.blocks_across * blockDim.x + threadIdx.x) *
      vector_size;
  if (row >= arguments.rows) {
    return;
  }
  const auto row_of = [&](const Matrix& matrix) {
    return device::Row<T, Whole>(matrix.data, row * matrix.stride, arguments.width);
  };
  const Floats gate = row_of(arguments.gate).load(column);
  const Floats up = row_of(arguments.up).load(column);
  const Floats gradient = IsBackward ? row_of(arguments.of_output).load(column) : Floats{};
  const Activated there = activated<sizeof(T) == 4>(arguments.kind, gate);
  row_of(arguments.output).store(column, each([&](int at) { return there.values[at] * up[at]; }));
  if constexpr (IsBackward) {
    row_of(arguments.of_gate).store(column, each([&](int at) {
                                      return gradient[at] * up[at] * there.slopes[at];
                                    }));
    row_of(arguments.of_up).store(column, each([&](int at) {
                                    return gradient[at] * there.values[at];
                                  }));
  }
}

}  // namespace opforge::gated
