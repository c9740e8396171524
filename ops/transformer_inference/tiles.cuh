#pragma once

#include "ops/transformer_inference/workers.cuh"

// Which weights a tile has, and where a chunk of them lies in its slot.

namespace opforge::decoder {

inline constexpr int half_outputs = tile_outputs / 2;

/// Eight neighbouring outputs of one matrix. Some may be past its end.
struct HalfTile {
  const Matrix& matrix;
  int first;

  __device__ static HalfTile of(const Product& product, int tile, int half) {
    if (product.is_gated) {
      return {product.matrices[half], tile * half_outputs};
    }
    const int index = (product.count > 1 && tile >= product.matrices[1].first_tile ? 1 : 0) +
                      (product.count > 2 && tile >= product.matrices[2].first_tile ? 1 : 0);
    const Matrix& matrix = product.matrices[index];
    return {matrix, (tile - matrix.first_tile) * tile_outputs + half * half_outputs};
  }

  [[nodiscard]] __device__ int outputs_left() const { return matrix.outputs - first; }
  /// The nearest that exists.
  [[nodiscard]] __device__ long long row(int nth) const {
    return min(first + nth, matrix.outputs - 1);
  }
};

template <Format TheFormat>
__device__ int chunks_for(int inputs) {
  return (inputs + chunk_inputs(TheFormat) - 1) / chunk_inputs(TheFormat);
}

/// Of a half tile's 16 bytes for one input of a transposed chunk. The halves change places after
/// every 4 inputs, which puts 8 inputs in different banks.
__device__ inline int transposed_offset(int input, int half) {
  return input * 32 + (half ^ (input >> 2 & 1)) * 16;
}

template <Format TheFormat>
__device__ int scale_offset(int group, int output) {
  return tile_outputs * chunk_stride(TheFormat) +
         (group * tile_outputs + output) * scale_bytes(TheFormat);
}

}  // namespace opforge::decoder
