#pragma once

#include "ops/device/row.cuh"
#include "ops/transformer_inference/heads.cuh"
#include "ops/transformer_inference/result.cuh"

// The phases for many rows, apart from their GEMMs and attention. A block's x is its row.

namespace opforge::decoder {

__device__ inline Place place_of(const RowsArguments& arguments) {
  const int sequence = static_cast<int>(blockIdx.x) / arguments.count;
  return {sequence,
          arguments.sequences.cached[sequence] + static_cast<int>(blockIdx.x) % arguments.count};
}

template <typename T>
__global__ void __launch_bounds__(worker_threads) take_rows(const RowsArguments arguments) {
  take_row<T>(arguments.phase, arguments.model, arguments.sequences, place_of(arguments),
              blockIdx.x, device::dynamic_shared_memory(), [] {});
}

/// The phase's input has the GEMMs' results side by side, with their biases.
template <typename T>
__global__ void __launch_bounds__(worker_threads) finish_product(const RowsArguments arguments) {
  const Phase& phase = arguments.phase;
  const Product& product = phase.product;
  const int column = (static_cast<int>(blockIdx.y) * worker_threads + thread_index()) * vector_size;
  const long long row = blockIdx.x;
  if (column >= phase.outputs) {
    return;
  }
  const auto row_of = [&](const void* matrix, int width) {
    return device::Row<T, true>(matrix, row * width, width);
  };
  Floats sums = row_of(phase.input, phase.inputs).load(column);
  const Floats up =
      product.is_gated ? row_of(phase.input, phase.inputs).load(phase.outputs + column) : Floats{};
  const Floats residual = row_of(phase.residual, phase.outputs).load(column);
  finish(sums.values, up.values, product, arguments.model);
  add_to(sums, residual);
  if (product.gives_logits) {
    device::Row<float, true>(phase.output, row * phase.outputs, phase.outputs).store(column, sums);
  } else {
    row_of(phase.output, phase.outputs).store(column, sums);
  }
}

/// Prepares the queries where they are, and writes the keys and values to the cache.
template <typename T>
__global__ void __launch_bounds__(worker_threads) place_heads(const RowsArguments arguments) {
  __shared__ float2 angles[widest_head / 2];
  const Model& model = arguments.model;
  const Attention& attention = arguments.phase.attention;
  const Place place = place_of(arguments);
  fill_angles(angles, attention, place.position(arguments.sequences), thread_index(),
              worker_threads);
  __syncthreads();
  T* row = static_cast<T*>(const_cast<void*>(arguments.phase.input)) +
           static_cast<long long>(blockIdx.x) * arguments.phase.inputs;
  for (int head = warp_index(); head < model.heads; head += worker_warps) {
    T* query = row + head * model.head_stride;
    prepare_head<T, widest_head>(query, query, model, attention, false, angles);
  }
  for (int head = warp_index(); head < model.key_heads; head += worker_warps) {
    const long long first = cache_offset(model, arguments.sequences, place.sequence, head) +
                            static_cast<long long>(place.slot) * model.head_size;
    const T* source = row + head * model.head_stride;
    prepare_head<T, widest_head>(static_cast<T*>(attention.keys) + first, source + model.first_key,
                                 model, attention, true, angles);
    if (lane_index() * vector_size < model.head_size) {
      Vector<T>::load(source + model.first_value, lane_index())
          .store(static_cast<T*>(attention.values) + first, lane_index());
    }
  }
}

}  // namespace opforge::decoder
