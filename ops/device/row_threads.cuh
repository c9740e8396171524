#pragma once

#include "ops/device/reduce.cuh"
#include "ops/device/vector.cuh"

namespace opforge::device {

__device__ inline float total(const Floats& terms) {
  return ((terms[0] + terms[1]) + (terms[2] + terms[3])) +
         ((terms[4] + terms[5]) + (terms[6] + terms[7]));
}

__device__ inline float dot(const Floats& left, const Floats& right) {
  float sum = left[0] * right[0];
#pragma unroll
  for (int at = 1; at < vector_size; ++at) {
    sum = fmaf(left[at], right[at], sum);
  }
  return sum;
}

/// The threads that share a row of a contiguous matrix, whose width is a multiple of `vector_size`.
/// Each keeps its `Vectors` vectors of columns, and takes row after row.
///
/// A block is whole warps wide, and has a row of threads for each row of the matrix that it takes
/// at once. It has at most `MostThreads` threads.
template <int Vectors, int MostThreads>
class RowThreads {
 public:
  __device__ RowThreads(long long rows, int width) : rows_(rows), vectors_(width / vector_size) {}

  [[nodiscard]] __device__ static int column(int vector) {
    return static_cast<int>(vector * blockDim.x + threadIdx.x);
  }
  [[nodiscard]] __device__ bool has(int vector) const { return column(vector) < vectors_; }
  [[nodiscard]] __device__ long long index(long long row, int vector) const {
    return row * vectors_ + column(vector);
  }

  /// The thread's vectors of a row, from the `first` on.
  template <typename T, int Count>
  __device__ void load(Vector<T> (&vectors)[Count], const void* matrix, long long row,
                       int first = 0) const {
#pragma unroll
    for (int nth = 0; nth < Count; ++nth) {
      vectors[nth] =
          Vector<T>::load(matrix, index(row, first + nth), matrix != nullptr && has(first + nth));
    }
  }

  /// Calls `work(row, fetch(row))`, with `Ahead` rows' loads in flight meanwhile.
  template <int Ahead, typename Fetch, typename Work>
  __device__ void for_each_row(const Fetch& fetch, const Work& work) const {
    const long long first = blockIdx.x * blockDim.y + threadIdx.y;
    const long long stride = gridDim.x * blockDim.y;
    if constexpr (Ahead == 0) {
      for (long long row = first; row < rows_; row += stride) {
        work(row, fetch(row));
      }
    } else {
      decltype(fetch(0)) coming[Ahead] = {};
      for (long long base = first - Ahead * stride; base < rows_; base += Ahead * stride) {
#pragma unroll
        for (int turn = 0; turn < Ahead; ++turn) {
          const long long row = base + turn * stride;
          const auto fetched = coming[turn];
          if (row + Ahead * stride < rows_) {
            coming[turn] = fetch(row + Ahead * stride);
          }
          if (row >= 0 && row < rows_) {
            work(row, fetched);
          }
        }
      }
    }
  }

  /// Replaces each value by its sum over the row.
  template <int Count>
  __device__ void sum(float (&values)[Count]) {
    // With two that take turns, one barrier is enough.
    __shared__ float by_warp[2][Count][MostThreads / warp_threads];
    const unsigned warps = blockDim.x / warp_threads;
#pragma unroll
    for (float& value : values) {
      value = warp_sum(value);
    }
    if (warps == 1) {
      return;
    }
    turn_ ^= 1;
#pragma unroll
    for (int at = 0; at < Count; ++at) {
      if (lane_index() == 0) {
        by_warp[turn_][at][threadIdx.y * warps + threadIdx.x / warp_threads] = values[at];
      }
      values[at] = 0;
    }
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.y), "r"(blockDim.x) : "memory");
#pragma unroll 4
    for (unsigned warp = 0; warp < warps; ++warp) {
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        values[at] += by_warp[turn_][at][threadIdx.y * warps + warp];
      }
    }
  }

 private:
  long long rows_;
  int vectors_;
  int turn_ = 0;
};

/// For `for_each_row`: as many as the registers allow.
template <typename T, int Vectors>
inline constexpr int rows_ahead = 4 / (Vectors * static_cast<int>(sizeof(T)));

}  // namespace opforge::device
