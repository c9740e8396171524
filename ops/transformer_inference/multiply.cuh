#pragma once

#include "ops/transformer_inference/chunk_product.cuh"
#include "ops/transformer_inference/rows.cuh"

// The workers' side of a product in `step`.

namespace opforge::decoder {

/// Where the workers leave a tile's sums for the writers, as [warp, sequence, output]. With two
/// that take turns, one barrier for each tile is enough.
class SumsInTurns {
 public:
  __device__ SumsInTurns(char* memory, int batch) : memory_(memory), batch_(batch) {}

  [[nodiscard]] __device__ float* of_warp(int warp) const {
    return reinterpret_cast<float*>(memory_) +
           (turn_ * worker_warps + warp) * batch_ * tile_outputs;
  }
  __device__ void advance() { turn_ ^= 1; }

 private:
  char* memory_;
  int batch_;
  int turn_ = 0;
};

template <typename T, Format TheFormat, int Eights, typename Ring>
__device__ void sum_tiles(const Phase& phase, const StagedRows<T>& staged, int batch, Ring& ring,
                          SumsInTurns sums) {
  const int inputs = phase.inputs;
  const int tiles = phase.product.tiles;
  const int panel = phase.product.panel;
  const int own_first = warp_index() % 2 * worker_inputs(TheFormat);
  TileSums<T, TheFormat, Eights> own(reinterpret_cast<const char*>(staged.row(0)),
                                     input_stride(panel, TheFormat), batch,
                                     phase.product.group_shift);
  for (int tile = first_own(phase); tile < tiles; tile += static_cast<int>(gridDim.x)) {
    for (int first = 0; first < inputs; first += panel) {
      const int width = min(panel, inputs - first);
      if (panel < inputs) {
        sync_workers();
        staged.copy(static_cast<const T*>(phase.input) + first, width,
                    padded_width(width, TheFormat));
        sync_workers();
      }
      ring.take(chunks_for<TheFormat>(width), [&](const char* slot, int chunk) {
        const int start = chunk * chunk_inputs(TheFormat);
        if (start + own_first < width) {
          own.add(slot, start);
        }
      });
    }
    own.take(sums.of_warp(warp_index()));
    sums.advance();
    sync_workers_and_writers();
  }
}

template <typename T, Format Quantized, int Eights, typename... Rest>
__device__ void sum_tiles_in_format(const Phase& phase, Rest&&... rest) {
  if (phase.product.format == Format::transposed) {
    sum_tiles<T, Format::transposed, Eights>(phase, rest...);
  } else if (phase.product.format == Format::plain || !is_quantized(Quantized)) {
    sum_tiles<T, Format::plain, Eights>(phase, rest...);
  } else {
    sum_tiles<T, Quantized, Eights>(phase, rest...);
  }
}

template <typename T, Format Quantized, typename Ring>
__device__ void multiply(const Phase& phase, const StepArguments& arguments, Ring& ring,
                         SumsInTurns sums, char* room) {
  const Product& product = phase.product;
  const int batch = arguments.sequences.batch;
  const int padded = padded_width(product.panel, product.format);
  const StagedRows<T> staged(phase, room, batch, input_stride(product.panel, product.format));
  sync_workers_and_writers();
  if (product.panel == phase.inputs) {
    staged.load(arguments.model, static_cast<const T*>(phase.input), padded);
  }
  if (batch > 8) {
    sum_tiles_in_format<T, Quantized, 2>(phase, staged, batch, ring, sums);
  } else {
    sum_tiles_in_format<T, Quantized, 1>(phase, staged, batch, ring, sums);
  }
}

}  // namespace opforge::decoder
