#pragma once

#include "ops/device/dynamic_shared.cuh"
#include "ops/device/row_threads.cuh"

// Sums over the rows of a matrix, with no atomics. Each block leaves its own sums as one row of
// `partials`, and a second kernel adds those rows in a fixed order.

namespace opforge::device {

/// Adds up the block's rows of threads, and writes the first `width` sums. Every thread calls it.
/// `by_thread` is shared memory with an item for each.
__device__ inline void write_partials(const Floats& own, float* partials, int width,
                                      Floats* by_thread) {
  const auto thread = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
  const auto row_width = static_cast<int>(blockDim.x) * vector_size;
  __syncthreads();
  by_thread[thread] = own;
  __syncthreads();
  for (int column = thread; column < min(width, row_width);
       column += static_cast<int>(blockDim.x * blockDim.y)) {
    float sum = 0;
    for (unsigned row = 0; row < blockDim.y; ++row) {
      sum += by_thread[row * blockDim.x + column / vector_size][column % vector_size];
    }
    partials[column] = sum;
  }
}

template <int MostThreads>
__device__ void write_partials(const Floats& own, float* partials, int width) {
  __shared__ Floats by_thread[MostThreads];
  write_partials(own, partials, width, by_thread);
}

/// Adds up `count` rows of partial sums, at most `MostRows`. A block is a warp wide and `Warps`
/// high, and takes the 32 columns that `blockIdx.x` numbers.
template <int Warps, int MostRows, typename T>
__device__ void finish_partials(const float* partials, int count, int width, T* result) {
  static_assert(MostRows % Warps == 0);
  __shared__ float by_warp[Warps][warp_threads];
  const auto column = static_cast<int>(blockIdx.x * warp_threads + threadIdx.x);
  float terms[MostRows / Warps];
#pragma unroll
  for (int turn = 0; turn < MostRows / Warps; ++turn) {
    const int row = turn * Warps + static_cast<int>(threadIdx.y);
    terms[turn] = row < count && column < width ? partials[row * width + column] : 0;
  }
  float sum = 0;
#pragma unroll
  for (const float term : terms) {
    sum += term;
  }
  by_warp[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y == 0 && column < width) {
#pragma unroll
    for (int warp = 1; warp < Warps; ++warp) {
      sum += by_warp[warp][threadIdx.x];
    }
    result[column] = from_float<T>(sum);
  }
}

/// `Count` sums over the rows that a block of RowThreads takes. Each goes to row `blockIdx.x` of
/// its array of `partials`, and is skipped if that is null.
///
/// Those of several vectors would not fit in the registers. Such a block is one row of threads, so
/// each sum has one owner. It is kept in its place, or else `in_shared_memory`, for which the
/// launch needs `Count` rows of floats there.
template <int Count, int Vectors, int MostThreads>
class ColumnSums {
 public:
  __device__ ColumnSums(const RowThreads<Vectors, MostThreads>& threads,
                        float* const (&partials)[Count], int width, bool in_shared_memory)
      : threads_(threads), partials_(partials), width_(width), in_shared_memory_(in_shared_memory) {
    for_each([&](int which, int vector) { running(which, vector) = {}; });
  }

  __device__ void add(int which, int vector, const Floats& terms) {
    if (is_wanted(which, vector)) {
      Sums sums = running(which, vector);
      add_to(sums.floats, terms);
      running(which, vector) = sums;
    }
  }

  __device__ void write() const {
    if (in_shared_memory_) {
      for_each([&](int which, int vector) {
        partials(which)[threads_.column(vector)] = running(which, vector);
      });
    }
  }

 private:
  struct alignas(16) Sums {
    Floats floats;
  };

  [[nodiscard]] __device__ bool is_wanted(int which, int vector) const {
    return partials_[which] != nullptr && threads_.has(vector);
  }
  [[nodiscard]] __device__ Sums* partials(int which) const {
    return reinterpret_cast<Sums*>(partials_[which] + blockIdx.x * width_);
  }
  [[nodiscard]] __device__ Sums& running(int which, int vector) const {
    Sums* row = in_shared_memory_ ? dynamic_shared_memory<Sums>() + which * (width_ / vector_size)
                                  : partials(which);
    return row[threads_.column(vector)];
  }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int which = 0; which < Count; ++which) {
#pragma unroll
      for (int vector = 0; vector < Vectors; ++vector) {
        if (is_wanted(which, vector)) {
          visit(which, vector);
        }
      }
    }
  }

  const RowThreads<Vectors, MostThreads>& threads_;
  float* const (&partials_)[Count];
  int width_;
  bool in_shared_memory_;
};

/// With one vector for each thread, the registers hold the sums.
template <int Count, int MostThreads>
class ColumnSums<Count, 1, MostThreads> {
 public:
  __device__ ColumnSums(const RowThreads<1, MostThreads>& /*threads*/,
                        float* const (&partials)[Count], int width, bool /*in_shared_memory*/)
      : partials_(partials), width_(width) {}

  __device__ void add(int which, int /*vector*/, const Floats& terms) {
    add_to(sums_[which], terms);
  }

  /// Every thread calls it.
  __device__ void write() const {
#pragma unroll
    for (int which = 0; which < Count; ++which) {
      if (partials_[which] != nullptr) {
        write_partials<MostThreads>(sums_[which], partials_[which] + blockIdx.x * width_, width_);
      }
    }
  }

 private:
  float* const (&partials_)[Count];
  int width_;
  Floats sums_[Count] = {};
};

}  // namespace opforge::device
