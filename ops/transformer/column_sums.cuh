#pragma once

#include "ops/transformer/row_threads.cuh"

namespace opforge::transformer {

/// The three sums over a block's rows that the norm's backward pass leaves in `partials`.
///
/// Those of several vectors would not fit in the registers. Such a block is one row of threads, so
/// each sum has one owner. It is kept in shared memory if there is room, and else in its place.
template <int Vectors>
class ColumnSums {
 public:
  __device__ ColumnSums(const NormBackwardArguments& arguments, const RowThreads<Vectors>& threads)
      : arguments_(arguments), threads_(threads) {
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
    if (arguments_.sums_in_shared_memory) {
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
    return arguments_.partials[which] != nullptr && threads_.has(vector);
  }
  [[nodiscard]] __device__ Sums* partials(int which) const {
    return reinterpret_cast<Sums*>(arguments_.partials[which] + blockIdx.x * arguments_.width);
  }
  [[nodiscard]] __device__ Sums& running(int which, int vector) const {
    extern __shared__ uint4 memory[];
    Sums* row = arguments_.sums_in_shared_memory
                    ? reinterpret_cast<Sums*>(memory) + which * (arguments_.width / vector_size)
                    : partials(which);
    return row[threads_.column(vector)];
  }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int which = 0; which < norm_sums; ++which) {
#pragma unroll
      for (int vector = 0; vector < Vectors; ++vector) {
        if (is_wanted(which, vector)) {
          visit(which, vector);
        }
      }
    }
  }

  const NormBackwardArguments& arguments_;
  const RowThreads<Vectors>& threads_;
};

template <>
class ColumnSums<1> {
 public:
  __device__ ColumnSums(const NormBackwardArguments& arguments, const RowThreads<1>& /*threads*/)
      : arguments_(arguments) {}

  __device__ void add(int which, int /*vector*/, const Floats& terms) {
    add_to(sums_[which], terms);
  }

  /// Every thread calls it.
  __device__ void write() const {
#pragma unroll
    for (int which = 0; which < norm_sums; ++which) {
      if (arguments_.partials[which] != nullptr) {
        write_partials<norm_threads>(sums_[which],
                                     arguments_.partials[which] + blockIdx.x * arguments_.width,
                                     arguments_.width);
      }
    }
  }

 private:
  const NormBackwardArguments& arguments_;
  Floats sums_[norm_sums] = {};
};

}  // namespace opforge::transformer
