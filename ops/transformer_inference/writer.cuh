#pragma once

#include "ops/transformer_inference/multiply.cuh"
#include "ops/transformer_inference/result.cuh"

// The writers finish each tile while the workers sum the next, and they wait for other blocks while
// the workers prepare a phase.

namespace opforge::decoder {

__device__ inline int writer_index() {
  return thread_index() - worker_threads;
}

/// Lets a block see what others have written in earlier phases, if it reads that past the L1 cache.
/// Only the blocks that have work in a phase take part in it. All blocks are on the GPU at once.
class GridBarrier {
 public:
  __device__ explicit GridBarrier(unsigned* arrivals) : arrivals_(arrivals) {}

  /// After a barrier of all that have written.
  __device__ void arrive() const {
    if (writer_index() == 0) {
#if OPFORGE_SM >= 70
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals_) : "memory");
#else
      __threadfence();
      atomicAdd(arrivals_, 1);
#endif
    }
  }
  __device__ void expect(unsigned blocks) { expected_ += blocks; }
  /// Before a barrier of all that will read.
  __device__ void wait() const {
    while (writer_index() == 0 && arrived() < expected_) {
    }
  }

 private:
  [[nodiscard]] __device__ unsigned arrived() const {
    unsigned count = 0;
#if OPFORGE_SM >= 70
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(arrivals_) : "memory");
#else
    count = *static_cast<volatile unsigned*>(arrivals_);
    __threadfence();
#endif
    return count;
  }

  unsigned* arrivals_;
  unsigned expected_ = 0;
};

/// A writer's 4 outputs of a tile, for one sequence. Making it starts the loads of what it adds.
template <typename T>
class Outputs {
 public:
  static_assert(writer_warps * warp_threads * 4 == most_batch * tile_outputs);

  __device__ Outputs(const Phase& phase, int tile, int batch) {
    if (tile >= phase.product.tiles || sequence() >= batch) {
      return;
    }
    const int half = lane_quarter() / 2;
    const HalfTile own = HalfTile::of(phase.product, tile, half);
    const int row = own.first + lane_quarter() % 2 * 4;
    if (row >= own.matrix.outputs) {
      return;
    }
    if (const auto* bias = static_cast<const unsigned short*>(own.matrix.bias)) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        biases_[at] = row + at < own.matrix.outputs ? __ldg(bias + row + at) : 0;
      }
    }
    if (half == 0 || !phase.product.is_gated) {
      index_ = sequence() * phase.outputs + own.matrix.first_output + row;
      if (phase.residual != nullptr) {
        residuals_ = __ldcg(static_cast<const uint2*>(phase.residual) + index_ / 4);
      }
    }
  }

  __device__ void write(const Phase& phase, const Model& model, const SumsInTurns& all,
                        int batch) const {
    float sums[4] = {};
#pragma unroll
    for (int warp = 0; warp < worker_warps; ++warp) {
      const auto part = word_at<float4>(
          all.of_warp(warp) + min(sequence(), batch - 1) * tile_outputs + 4 * lane_quarter());
      const float parts[] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        sums[at] += parts[at];
      }
    }
    float ups[4];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      sums[at] += device::to_float(T{static_cast<unsigned short>(biases_[at])});
      ups[at] = __shfl_xor_sync(device::all_lanes, sums[at], 2);
    }
    finish(sums, ups, phase.product, model);
    if (index_ < 0) {
      return;
    }
    if (phase.product.gives_logits) {
      static_cast<float4*>(phase.output)[index_ / 4] = {sums[0], sums[1], sums[2], sums[3]};
      return;
    }
    const float2 first = unpack_pair<T>(residuals_.x);
    const float2 second = unpack_pair<T>(residuals_.y);
    static_cast<uint2*>(phase.output)[index_ / 4] = {
        device::pack_pair<T>(sums[0] + first.x, sums[1] + first.y),
        device::pack_pair<T>(sums[2] + second.x, sums[3] + second.y)};
  }

 private:
  __device__ static int sequence() { return writer_index() / 4; }

  int index_ = -1;
  unsigned biases_[4] = {};
  uint2 residuals_{};
};

template <typename T>
__device__ void write_tiles(const Phase& phase, const StepArguments& arguments, SumsInTurns sums) {
  const int batch = arguments.sequences.batch;
  const auto stride = static_cast<int>(gridDim.x);
  int tile = first_own(phase);
  Outputs<T> outputs(phase, tile, batch);
  for (; tile < phase.product.tiles; tile += stride) {
    const Outputs<T> coming(phase, tile + stride, batch);
    sync_workers_and_writers();
    outputs.write(phase, arguments.model, sums, batch);
    sums.advance();
    outputs = coming;
  }
  sync_warps<3, writer_warps>();
}

}  // namespace opforge::decoder
