#pragma once

#include "ops/device/fragment.cuh"
#include "ops/sparse_attn/arguments.hpp"

namespace opforge::attention {

/// Writes the statistics of each query, and of the padding after the last.
template <typename T>
__global__ void __launch_bounds__(prepare_threads)
    prepare_backward(const PrepareArguments arguments) {
  struct alignas(16) Vector {
    T values[16 / sizeof(T)];
  };
  constexpr int width = 16 / sizeof(T);
  static_assert(prepare_threads == 4 * prepare_rows);
  if (blockIdx.x == 0 && threadIdx.x < 2) {
    arguments.jobs_taken[threadIdx.x] = 0;
  }
  if (arguments.queries == 0) {
    return;
  }
  const auto blocks_in_plane = static_cast<unsigned>(arguments.padded_queries / prepare_rows);
  const auto plane = static_cast<int>(blockIdx.x / blocks_in_plane);
  const auto query =
      static_cast<int>(blockIdx.x % blocks_in_plane * prepare_rows + threadIdx.x / 4);
  const auto row_of = [&](const Matrix& matrix) {
    return static_cast<const T*>(matrix.data) + plane / arguments.heads * matrix.batch_stride +
           plane % arguments.heads * matrix.head_stride + query * matrix.row_stride;
  };
  const bool exists = query < arguments.queries;
  const T* output = row_of(arguments.output);
  const T* gradient = row_of(arguments.output_gradient);
  // fp32 is summed in the order of dO . V, so that the two cancel where one key has all the weight.
  constexpr int lanes = sizeof(T) == 4 ? 1 : 4;
  float delta = 0;
#pragma unroll 4
  for (int at = device::lane_index() % lanes * width; at < (exists ? arguments.head_size : 0);
       at += lanes * width) {
    const Vector left = *reinterpret_cast<const Vector*>(output + at);
    const Vector right = *reinterpret_cast<const Vector*>(gradient + at);
#pragma unroll
    for (int each = 0; each < width; ++each) {
      delta += device::to_float(left.values[each]) * device::to_float(right.values[each]);
    }
  }
  delta = lanes == 1 ? delta : device::row_sum(delta);
  if (threadIdx.x % 4 == 0) {
    const long long index = static_cast<long long>(plane) * arguments.padded_queries + query;
    arguments.statistics[index] = {
        exists ? arguments.log_sums[index] : __uint_as_float(0x7f800000U),
        delta * arguments.keep_share};
  }
}

}  // namespace opforge::attention
