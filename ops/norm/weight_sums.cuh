#pragma once

#include "ops/device/column_sums.cuh"
#include "ops/norm/row_feed.cuh"

namespace opforge::norm {

/// A sum over the rows that a block takes, which it leaves in its row of `partials`.
///
/// Columns past those that the registers hold are summed right there. Only a team that fills the
/// block has such columns, so each has one owner.
template <typename T, Way TheWay>
class WeightSums {
 public:
  /// With null `partials` it writes nothing.
  __device__ WeightSums(const Team<T, TheWay>& team, float* const& partials)
      : partials_(partials), width_(team.problem().width) {
    team.sweep([&](int column, int vector) {
      if (vector == usual_vectors) {
        in_memory().store(column, {});
      }
    });
  }

  __device__ void add(int column, int vector, Floats terms) {
    if (vector < usual_vectors) {
      add_to(sums_[vector], terms);
    } else {
      add_to(terms, in_memory().load(column));
      in_memory().store(column, terms);
    }
  }

  /// Every thread calls it, last of all: it overwrites the dynamic shared memory.
  __device__ void write() const {
#pragma unroll
    for (int vector = 0; vector < usual_vectors; ++vector) {
      const int first = vector * static_cast<int>(blockDim.x) * vector_size;
      if (partials_ != nullptr) {
        device::write_partials(sums_[vector], partials_ + own_row() + first, width_ - first,
                               device::dynamic_shared_memory<Floats>());
      }
    }
  }

 private:
  [[nodiscard]] __device__ long long own_row() const {
    return static_cast<long long>(blockIdx.x) * width_;
  }
  [[nodiscard]] __device__ device::Row<float, false> in_memory() const {
    return {partials_, own_row(), width_};
  }

  float* const& partials_;
  const int& width_;
  Floats sums_[usual_vectors] = {};
};

template <typename T>
__global__ void __launch_bounds__(finishing_warps* warp_threads)
    finish_sums(const FinishArguments arguments) {
  const bool is_bias = blockIdx.y == 1;
  if (void* result = is_bias ? arguments.results[1] : arguments.results[0]) {
    device::finish_partials<finishing_warps, most_blocks>(
        is_bias ? arguments.partials[1] : arguments.partials[0], arguments.blocks, arguments.width,
        static_cast<T*>(result));
  }
}

}  // namespace opforge::norm
