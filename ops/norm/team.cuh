#pragma once

#include "ops/device/reduce.cuh"
#include "ops/device/row.cuh"
#include "ops/norm/arguments.hpp"

namespace opforge::norm {

using device::each;
using device::Floats;
using device::vector_size;
using device::warp_threads;

/// How a kernel reads its rows.
enum class Way {
  general,
  /// They are whole vectors, and at most `usual_vectors` for each thread.
  whole,
  /// The same, through shared memory, and with weights of the rows' dtype.
  staged,
};

constexpr Way plain_way(bool is_whole) {
  return is_whole ? Way::whole : Way::general;
}

/// The threads that share a row: a block's x. They add up their sums in groups, whose size is the
/// greatest power of two up to 32 that divides theirs. A group has no fewer threads than the team
/// has groups.
template <typename T, Way TheWay>
class Team {
 public:
  static constexpr bool is_whole = TheWay != Way::general;
  using Row = device::Row<T, is_whole>;

  __device__ explicit Team(const Problem& problem) : problem_(problem) {}

  [[nodiscard]] __device__ const Problem& problem() const { return problem_; }
  [[nodiscard]] __device__ unsigned turn() const { return turn_; }
  /// Of those that the block takes in a turn, one for each team.
  [[nodiscard]] __device__ static long long first_row(unsigned turn) {
    return static_cast<long long>(turn) * (gridDim.x * blockDim.y) + blockIdx.x * blockDim.y;
  }

  /// A block's teams go on together, so some may be past the last row. Theirs is then empty.
  [[nodiscard]] __device__ bool is_done() const { return first_row(turn_) >= problem_.rows; }
  __device__ void advance() { ++turn_; }
  [[nodiscard]] __device__ long long index(unsigned later = 0) const {
    return first_row(turn_ + later) + threadIdx.y;
  }
  [[nodiscard]] __device__ bool has_row() const { return index() < problem_.rows; }
  [[nodiscard]] __device__ int own_width() const { return has_row() ? problem_.width : 0; }

  [[nodiscard]] __device__ Row row_of(const void* matrix) const { return at(matrix, index()); }
  [[nodiscard]] __device__ Row next_row_of(const void* matrix) const {
    return at(matrix, index(1));
  }
  [[nodiscard]] __device__ Floats parameters(const void* array, int column) const {
    const bool is_fp32 = TheWay != Way::staged && problem_.fp32_weights;
    return device::ParameterRow<T, is_whole>{array, 0, problem_.width, is_fp32}.load(column);
  }
  [[nodiscard]] __device__ Floats weights(int column) const {
    const Floats stored = parameters(problem_.weight, column);
    return each([&](int at) { return stored[at] + problem_.weight_offset; });
  }

  [[nodiscard]] __device__ static int column(int vector) {
    return static_cast<int>(vector * blockDim.x + threadIdx.x) * vector_size;
  }
  /// Calls `visit(column, vector)`. `vector` is a constant, and stops counting at `usual_vectors`.
  template <typename Visit>
  __device__ void sweep(const Visit& visit) const {
#pragma unroll
    for (int vector = 0; vector < usual_vectors; ++vector) {
      visit(column(vector), vector);
    }
#pragma unroll 1
    for (int vector = usual_vectors; !is_whole && column(vector) < problem_.width; ++vector) {
      visit(column(vector), usual_vectors);
    }
  }

  /// Returns a function of a sweep's two arguments that gives `make(column)`. For whole rows, that
  /// is worked out now and kept in registers. Otherwise each sweep does it again, from the L1
  /// cache.
  template <typename Make>
  __device__ auto kept(const Make& make) const {
    if constexpr (is_whole) {
      static_assert(usual_vectors == 2);
      return [first = make(column(0)), second = make(column(1))](int /*column*/, int vector) {
        return vector == 0 ? first : second;
      };
    } else {
      return [make](int column, int /*vector*/) { return make(column); };
    }
  }

  /// Replaces each thread's sums by the row's means. Every thread of the block calls it.
  /// `Nth` tells apart the calls of one turn.
  template <int Nth = 0, int Count>
  __device__ void average(float (&values)[Count]) const {
    // With two that take turns, one barrier is enough.
    __shared__ float both[2][Count][most_threads / least_group];
    const unsigned lanes = min(blockDim.x & -blockDim.x, unsigned{warp_threads});
    sum_lanes(values, lanes);
    if (lanes < blockDim.x) {
      const unsigned shift = __popc(lanes - 1);
      const unsigned groups = blockDim.x >> shift;
      const unsigned lane = threadIdx.x & (lanes - 1);
      auto& by_group = both[turn_ % 2];
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        if (lane == 0) {
          by_group[at][threadIdx.y * groups + (threadIdx.x >> shift)] = values[at];
        }
      }
      __syncthreads();
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        values[at] = lane < groups ? by_group[at][threadIdx.y * groups + lane] : 0;
      }
      sum_lanes(values, lanes);
    }
#pragma unroll
    for (float& value : values) {
      value *= problem_.inverse_width;
    }
  }

 private:
  [[nodiscard]] __device__ Row at(const void* matrix, long long row) const {
    return {matrix, row * problem_.width, row < problem_.rows ? problem_.width : 0};
  }

  template <int Count>
  __device__ static void sum_lanes(float (&values)[Count], unsigned lanes) {
#pragma unroll
    for (int distance = 1; distance < warp_threads; distance *= 2) {
      if (distance >= lanes) {
        break;
      }
#pragma unroll
      for (float& value : values) {
        value += __shfl_xor_sync(device::all_lanes, value, distance);
      }
    }
  }

  const Problem& problem_;
  unsigned turn_ = 0;
};

}  // namespace opforge::norm
