#pragma once

#include "ops/device/activations.cuh"
#include "ops/device/column_sums.cuh"
#include "ops/transformer/dropout.cuh"

namespace opforge::transformer {

using device::Distribution;

template <bool Exact>
__device__ Distribution distribution_at(float x) {
  return Exact ? device::normal_at(x) : device::nearly_normal_at(x);
}

__device__ inline Floats gelu_of(const Floats& x, bool exact) {
  return exact ? each([&](int at) { return x[at] * distribution_at<true>(x[at]).below; })
               : each([&](int at) { return x[at] * distribution_at<false>(x[at]).below; });
}

template <bool Exact>
__device__ Floats through_gelu(const Floats& gradient, const Floats& x) {
  return each([&](int at) {
    const Distribution there = distribution_at<Exact>(x[at]);
    return gradient[at] * (there.below + x[at] * there.density);
  });
}

template <typename T>
__global__ void __launch_bounds__(gelu_threads) gelu(const PointwiseArguments arguments) {
  const long long count = arguments.rows * (arguments.width / vector_size);
  const long long first = 1LL * blockIdx.x * gelu_threads * gelu_vectors + threadIdx.x;
  Vector<T> inputs[gelu_vectors];
#pragma unroll
  for (int turn = 0; turn < gelu_vectors; ++turn) {
    const long long index = first + turn * gelu_threads;
    inputs[turn] = Vector<T>::load(arguments.input, index, index < count);
  }
#pragma unroll
  for (int turn = 0; turn < gelu_vectors; ++turn) {
    if (const long long index = first + turn * gelu_threads; index < count) {
      Vector<T>::rounded(gelu_of(inputs[turn].widened(), arguments.exact_gelu))
          .store(arguments.output, index);
    }
  }
}

/// output = `change(gradient, input, index)`, which is also summed over the rows.
template <typename T, bool HasInput, typename Change>
__device__ void change_and_sum(const PointwiseArguments& arguments, const Change& change) {
  constexpr int together = 8 / sizeof(T);
  const int vectors = arguments.width / vector_size;
  const auto column = static_cast<int>(blockIdx.x * device::warp_threads + threadIdx.x);
  const long long end = column < vectors ? arguments.rows * vectors : 0;
  const long long stride = 1LL * gridDim.y * column_warps * vectors;
  Floats sums{};
  for (long long first = 1LL * (blockIdx.y * column_warps + threadIdx.y) * vectors + column;
       first < end; first += together * stride) {
    Vector<T> gradients[together];
    Vector<T> inputs[together];
#pragma unroll
    for (int turn = 0; turn < together; ++turn) {
      const long long index = first + turn * stride;
      gradients[turn] = Vector<T>::load(arguments.gradient, index, index < end);
      inputs[turn] = Vector<T>::load(arguments.input, index, HasInput && index < end);
    }
#pragma unroll
    for (int turn = 0; turn < together; ++turn) {
      const long long index = first + turn * stride;
      const Floats changed = change(gradients[turn].widened(), inputs[turn].widened(), index);
      add_to(sums, changed);
      if (arguments.output != nullptr && index < end) {
        Vector<T>::rounded(changed).store(arguments.output, index);
      }
    }
  }
  const auto first = static_cast<int>(blockIdx.x) * device::warp_threads * vector_size;
  device::write_partials<column_warps * device::warp_threads>(
      sums, arguments.partials + 1LL * blockIdx.y * arguments.width + first,
      arguments.width - first);
}

template <typename T>
__global__ void __launch_bounds__(column_warps* device::warp_threads, column_blocks_together)
    gelu_backward(const PointwiseArguments arguments) {
  change_and_sum<T, true>(arguments, [&](const Floats& gradient, const Floats& x, long long) {
    return arguments.exact_gelu ? through_gelu<true>(gradient, x)
                                : through_gelu<false>(gradient, x);
  });
}

template <typename T>
__global__ void __launch_bounds__(column_warps* device::warp_threads, column_blocks_together)
    dropout_backward(const PointwiseArguments arguments) {
  const Dropper drop(arguments.dropout);
  change_and_sum<T, false>(arguments, [&](const Floats& gradient, const Floats&, long long index) {
    return drop(gradient, index);
  });
}

template <typename T>
__global__ void __launch_bounds__(column_warps* device::warp_threads)
    finish_sums(const FinishArguments arguments) {
  const PartialSums& sums = arguments.sums[blockIdx.y];
  device::finish_partials<column_warps, most_partials>(sums.partials, sums.count, sums.width,
                                                       static_cast<T*>(sums.result));
}

}  // namespace opforge::transformer
