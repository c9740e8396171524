#pragma once

#include "ops/device/reduce.cuh"
#include "ops/device/row.cuh"
#include "ops/norm/arguments.hpp"

namespace opforge::norm {

using device::each;
using device::Floats;
using device::vector_size;
using device::warp_threads;

/// The threads that share a row: a block's x. They are whole warps, or a power of two below that.
///
/// `Whole` also promises that a row has at most `usual_vectors` for each thread.
template <typename T, bool Whole>
class Team {
 public:
  using Row = device::Row<T, Whole>;

  __device__ explicit Team(const Problem& problem)
      : problem_(problem), first_row_(static_cast<long long>(blockIdx.x) * blockDim.y) {}

  /// A block's teams go on together, so some may be past the last row. Theirs is then empty.
  [[nodiscard]] __device__ bool is_done() const { return first_row_ >= problem_.rows; }
  __device__ void advance() { first_row_ += step(); }
  [[nodiscard]] __device__ long long index() const { return first_row_ + threadIdx.y; }
  [[nodiscard]] __device__ bool has_row() const { return index() < problem_.rows; }

  [[nodiscard]] __device__ Row row_of(const void* matrix) const { return at(matrix, index()); }
  [[nodiscard]] __device__ Row next_row_of(const void* matrix) const {
    return at(matrix, index() + step());
  }
  [[nodiscard]] __device__ Floats parameters(const void* array, int column) const {
    return device::ParameterRow<T, Whole>{array, 0, problem_.width, problem_.fp32_weights}.load(
        column);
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
    for (int vector = usual_vectors; !Whole && column(vector) < problem_.width; ++vector) {
      visit(column(vector), usual_vectors);
    }
  }

  /// Returns a function of a sweep's two arguments that gives `make(column)`. With `Whole`, that is
  /// worked out now and kept in registers. Otherwise each sweep does it again, from the L1 cache.
  template <typename Make>
  __device__ auto kept(const Make& make) const {
    if constexpr (Whole) {
      static_assert(usual_vectors == 2);
      return [first = make(column(0)), second = make(column(1))](int /*column*/, int vector) {
        return vector == 0 ? first : second;
      };
    } else {
      return [make](int column, int /*vector*/) { return make(column); };
    }
  }

  /// Replaces each thread's sums by the row's means. Every thread of the block calls it.
  template <int Count>
  __device__ void average(float (&values)[Count]) {
    // With two that take turns, one barrier is enough.
    __shared__ float by_warp[2][Count][most_threads / warp_threads];
    sum_lanes(values, blockDim.x);
    if (const unsigned warps = blockDim.x / warp_threads; warps > 1) {
      const unsigned lane = threadIdx.x % warp_threads;
      turn_ ^= 1;
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        if (lane == 0) {
          by_warp[turn_][at][threadIdx.y * warps + threadIdx.x / warp_threads] = values[at];
        }
      }
      __syncthreads();
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        values[at] = lane < warps ? by_warp[turn_][at][threadIdx.y * warps + lane] : 0;
      }
      sum_lanes(values, warp_threads);
    }
#pragma unroll
    for (float& value : values) {
      value *= problem_.inverse_width;
    }
  }

 private:
  __device__ static unsigned step() { return gridDim.x * blockDim.y; }
  [[nodiscard]] __device__ Row at(const void* matrix, long long row) const {
    return {matrix, row * problem_.width, row < problem_.rows ? problem_.width : 0};
  }

  template <int Count>
  __device__ static void sum_lanes(float (&values)[Count], unsigned lanes) {
#pragma unroll
    for (int distance = 1; distance < warp_threads; distance *= 2) {
#pragma unroll
      for (float& value : values) {
        const float other = __shfl_xor_sync(device::all_lanes, value, distance);
        value += distance < lanes ? other : 0;
      }
    }
  }

  const Problem& problem_;
  long long first_row_;
  int turn_ = 0;
};

}  // namespace opforge::norm
