#pragma once

#include "ops/device/row_threads.cuh"
#include "ops/transformer_inference/workers.cuh"

// The phases that take one row at a time, and the norm with which a product starts.

namespace opforge::decoder {

using device::each;
using device::Floats;
using device::Vector;
using device::vector_size;

/// Up to `most_batch` rows, which the workers bring into shared memory and normalize there.
template <typename T>
class StagedRows {
 public:
  /// `stride` is in bytes. It starts to copy the norm's parameters, which no phase changes.
  __device__ StagedRows(const Phase& phase, char* room, int rows, int stride)
      : phase_(phase),
        inputs_(phase.inputs),
        room_(room),
        first_(room + phase.norm.staged_bytes(phase.inputs)),
        rows_(rows),
        stride_(stride),
        team_shift_((rows <= 4 ? 1 : 0) + (rows <= 2 ? 1 : 0) + (rows == 1 ? 1 : 0)) {
    static_assert(worker_warps == 8);
    for (int which = 0; which < static_cast<int>(phase.norm.kind); ++which) {
      const auto* source = static_cast<const T*>(which == 0 ? phase.norm.weight : phase.norm.bias);
      for (int column = thread_index() * vector_size; column < phase.inputs;
           column += worker_threads * vector_size) {
        start_copy(parameters(which) + column, source + column, source != nullptr);
      }
    }
  }

  [[nodiscard]] __device__ T* row(int index) const {
    return reinterpret_cast<T*>(first_ + index * stride_);
  }

  /// Takes the thread's share of the first `width` elements of each row of `source`, and then of
  /// zeros up to `padded`.
  __device__ void copy(const T* source, int width, int padded) const {
    for_own_rows([&](int index) {
      const T* own = source + index * inputs_;
      for_own_columns(padded, [&](int column) {
        start_copy(row(index) + column, own + column, column < width);
      });
    });
    await_copies();
  }

  /// Takes whole rows, and applies the phase's norm. Every worker calls it.
  __device__ void load(const Model& model, const T* source, int padded) const {
    copy(source, inputs_, padded);
    if (phase_.norm.kind == Norm::Kind::rms) {
      normalize<false>(model);
    } else if (phase_.norm.kind == Norm::Kind::layer) {
      normalize<true>(model);
    }
    sync_workers();
  }

 private:
  [[nodiscard]] __device__ T* parameters(int which) const {
    return reinterpret_cast<T*>(room_) + which * inputs_;
  }
  __device__ static Floats floats_at(const T* place) { return Vector<T>::load(place, 0).widened(); }

  /// As many warps share a row as there are for it.
  [[nodiscard]] __device__ int team_warps() const { return 1 << team_shift_; }
  template <typename Visit>
  __device__ void for_own_rows(const Visit& visit) const {
    for (int index = warp_index() >> team_shift_; index < rows_; index += worker_warps) {
      visit(index);
    }
  }
  template <typename Visit>
  __device__ void for_own_columns(int width, const Visit& visit) const {
    const int threads = team_warps() * warp_threads;
#pragma unroll 2
    for (int column = (thread_index() & (threads - 1)) * vector_size; column < width;
         column += threads * vector_size) {
      visit(column);
    }
  }

  /// Beside elements of 16 bits, fp32 has room for a variance that comes from the sum of squares.
  template <bool Centres>
  __device__ void normalize(const Model& model) const {
    __shared__ float2 sums[most_batch];
    for_own_rows([&](int index) {
      float2 own{};
      for_own_columns(inputs_, [&](int column) {
        const Floats values = floats_at(row(index) + column);
        if constexpr (Centres) {
          own.x += total(values);
        }
        own.y += dot(values, values);
      });
      own = {Centres ? device::warp_sum(own.x) : 0, device::warp_sum(own.y)};
      if (lane_index() == 0) {
        sums[(index << team_shift_) + (warp_index() & (team_warps() - 1))] = own;
      }
    });
    const float share = __fdividef(1, static_cast<float>(inputs_));
    const float offset = phase_.norm.weight != nullptr ? model.weight_offset : 1;
    sync_workers();
    for_own_rows([&](int index) {
      float2 means{};
#pragma unroll
      for (int warp = 0; warp < worker_warps; ++warp) {
        const float2 part = warp < team_warps() ? sums[(index << team_shift_) + warp] : float2{};
        means = {means.x + part.x * share, means.y + part.y * share};
      }
      const float mean = Centres ? means.x : 0;
      const float factor = rsqrtf(fmaxf(means.y - mean * mean, 0) + model.epsilon);
      for_own_columns(inputs_, [&](int column) {
        const Floats values = floats_at(row(index) + column);
        const Floats weights = floats_at(parameters(0) + column);
        Floats results =
            each([&](int at) { return (values[at] - mean) * factor * (weights[at] + offset); });
        if constexpr (Centres) {
          add_to(results, floats_at(parameters(1) + column));
        }
        Vector<T>::rounded(results).store(row(index) + column, 0);
      });
    });
  }

  const Phase& phase_;
  int inputs_;
  char* room_;
  char* first_;
  int rows_;
  int stride_;
  int team_shift_;
};

/// Of a token, in the sequence's tokens and without its padding.
struct Place {
  int sequence;
  int slot;

  [[nodiscard]] __device__ int position(const Sequences& sequences) const {
    return max(slot - max(sequences.padding[sequence], 0), 0);
  }
};

template <typename T>
__device__ Floats load_shared_by_blocks(const void* array, long long first) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(static_cast<const T*>(array) + first));
  return Vector<T>{{words.x, words.y, words.z, words.w}}.widened();
}

/// Runs a phase that embeds, adds positions or normalizes, for one row. It calls `wait()` before it
/// reads an earlier phase's results.
template <typename T, typename Wait>
__device__ void take_row(const Phase& phase, const Model& model, const Sequences& sequences,
                         Place place, long long row, char* room, const Wait& wait) {
  const StagedRows<T> staged(phase, room, 1, 0);
  wait();
  long long source = row;
  if (phase.kind == Phase::Kind::embed) {
    const long long token =
        sequences.tokens[static_cast<long long>(place.sequence) * sequences.capacity + place.slot];
    source = min(max(token, 0LL), model.vocabulary - 1LL);
  } else if (phase.kind == Phase::Kind::add_positions) {
    // A step past the end has no position of its own.
    source = min(place.position(sequences), sequences.capacity - 2);
  }
  staged.load(model, static_cast<const T*>(phase.input) + source * phase.inputs, phase.inputs);
  const float factor = phase.kind == Phase::Kind::embed ? model.embedding_factor : 1;
  for (int column = thread_index() * vector_size; column < phase.inputs;
       column += worker_threads * vector_size) {
    const long long first = row * phase.outputs + column;
    const Floats values = Vector<T>::load(staged.row(0) + column, 0).widened();
    const Floats residual =
        phase.residual != nullptr ? load_shared_by_blocks<T>(phase.residual, first) : Floats{};
    Vector<T>::rounded(each([&](int at) {
      return values[at] * factor + residual[at];
    })).store(static_cast<T*>(phase.output) + first, 0);
  }
}

}  // namespace opforge::decoder
