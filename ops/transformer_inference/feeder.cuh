#pragma once

#include "ops/transformer_inference/ring.cuh"
#include "ops/transformer_inference/tiles.cuh"

// Weights depend on no result, so the feeders run ahead of the workers, from one phase into the
// next. The memory thus stays busy while the workers wait for other blocks.

namespace opforge::decoder {

/// Half a warp copies the scales of one group for all of a tile's outputs.
template <Format TheFormat>
class ScaleFeed {
 public:
  __device__ ScaleFeed(const Phase& phase, int tile)
      : groups_(phase.inputs >> phase.product.group_shift),
        chunks_groups_(chunk_inputs(TheFormat) >> phase.product.group_shift) {
    const HalfTile half = HalfTile::of(phase.product, tile, lane_index() / half_outputs % 2);
    row_ = half.matrix.scales + half.row(lane_index() % half_outputs) * groups_ * bytes;
  }

  __device__ void copy(char* slot, int chunk) const {
    const int first = lane_index() / tile_outputs;
    const int left = groups_ - chunk * chunks_groups_ - first;
    char* destination = slot + scale_offset<TheFormat>(first, lane_index() % tile_outputs);
    const char* source = row_ + (chunk * chunks_groups_ + first) * bytes;
#pragma unroll
    for (int group = 0; group < chunk_inputs(TheFormat) / least_group; group += 2) {
      if (group < chunks_groups_) {
        char* place = destination + group * tile_outputs * bytes;
        if constexpr (TheFormat == Format::int8) {
          start_copy<Use::usual, unsigned>(place, source + group * bytes, group < left);
        } else {
          start_copy<Use::usual, uint2>(place, source + group * bytes, group < left);
        }
      }
    }
  }

 private:
  static constexpr int bytes = scale_bytes(TheFormat);

  int groups_;
  int chunks_groups_;
  const char* row_;
};

/// A copy takes a line of 128 bytes from each of 4 rows. What lies past the inputs becomes zeros.
template <Format TheFormat, typename Ring>
__device__ void feed_tile(const Phase& phase, int tile, Ring& ring) {
  constexpr int line_bytes = 128;
  const int row_bytes = phase.inputs * weight_bits(TheFormat) / 8;
  const int row = lane_index() / 8;
  const int offset = lane_index() % 8 * 16;
  const char* rows[4];
#pragma unroll
  for (int at = 0; at < 2; ++at) {
    const HalfTile half = HalfTile::of(phase.product, tile, at);
    rows[2 * at] = half.matrix.data + half.row(row) * row_bytes + offset;
    rows[2 * at + 1] = half.matrix.data + half.row(row + 4) * row_bytes + offset;
  }
  const ScaleFeed<TheFormat> scales(phase, tile);
  ring.put(chunks_for<TheFormat>(phase.inputs), [&](char* slot, int chunk) {
    const int left = row_bytes - chunk * chunk_bytes - offset;
    char* destination = slot + row * chunk_stride(TheFormat) + offset;
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const char* source = rows[at] + chunk * chunk_bytes;
#pragma unroll
      for (int line = 0; line < chunk_bytes; line += line_bytes) {
        start_copy<Use::once>(destination + 4 * at * chunk_stride(TheFormat) + line, source + line,
                              line < left);
      }
    }
    if constexpr (is_quantized(TheFormat)) {
      scales.copy(slot, chunk);
    }
  });
}

template <typename Ring>
__device__ void feed_transposed_tile(const Phase& phase, int tile, Ring& ring) {
  constexpr int together = warp_threads / 2;
  constexpr int inputs = chunk_inputs(Format::transposed);
  const int input = lane_index() / 2;
  const HalfTile half = HalfTile::of(phase.product, tile, lane_index() % 2);
  const long long row_bytes = 2LL * half.matrix.outputs;
  const char* start = half.matrix.data + 2 * half.first + input * row_bytes;
  const int end = half.outputs_left() > 0 ? phase.inputs - input : 0;
  ring.put(chunks_for<Format::transposed>(phase.inputs), [&](char* slot, int chunk) {
    const int left = end - chunk * inputs;
    char* destination = slot + transposed_offset(input, lane_index() % 2);
    const char* source = start + chunk * inputs * row_bytes;
#pragma unroll
    for (int first = 0; first < inputs; first += together) {
      start_copy<Use::part_of_line>(destination + transposed_offset(first, 0), source,
                                    first < left);
      source += together * row_bytes;
    }
  });
}

template <Format Quantized, typename Ring>
__device__ void feed(const Phase& phase, Ring& ring) {
  const Product& product = phase.product;
  for (int tile = first_own(phase); tile < product.tiles; tile += static_cast<int>(gridDim.x)) {
    if (product.format == Format::transposed) {
      feed_transposed_tile(phase, tile, ring);
    } else if (product.format == Format::plain || !is_quantized(Quantized)) {
      feed_tile<Format::plain>(phase, tile, ring);
    } else {
      feed_tile<Quantized>(phase, tile, ring);
    }
  }
}

}  // namespace opforge::decoder
