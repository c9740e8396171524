#pragma once

#include "ops/device/fragment.cuh"
#include "ops/device/reduce.cuh"
#include "ops/sparse_attn/block_arguments.hpp"

namespace opforge::attention {

/// One row of a sparse tensor, which is a warp's.
class SparseRow {
 public:
  __device__ SparseRow(const BlockTable& table, long long warp)
      : table_(table),
        within_(static_cast<int>(warp % table.block_size)),
        line_(static_cast<int>(warp / table.block_size % (table.heads * table.rows))),
        batch_(warp / table.block_size / (table.heads * table.rows)) {}

  /// Calls `visit(offset in the tensor, key)` for each of this lane's elements.
  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
    const int size = table_.block_size;
    const int first = table_.line_starts[line_];
    for (int at = device::lane_index(); at < (table_.line_starts[line_ + 1] - first) * size;
         at += 32) {
      const KeptBlock block = table_.blocks[first + at / size];
      visit(((batch_ * table_.block_count + block.index) * size + within_) * size + at % size,
            block.column * size + at % size);
    }
  }

  template <typename T>
  [[nodiscard]] __device__ float term(const Addend& addend, int key) const {
    const int query = line_ % table_.rows * table_.block_size + within_;
    return addend.data == nullptr
               ? 0
               : device::to_float(static_cast<const T*>(
                     addend.data)[batch_ * addend.batch_stride +
                                  line_ / table_.rows * addend.head_stride +
                                  query * addend.query_stride + key * addend.key_stride]);
  }

 private:
  const BlockTable& table_;
  int within_;
  int line_;
  long long batch_;
};

/// A row with every key masked gives zeros.
template <typename T>
__global__ void __launch_bounds__(32 * block_warps) softmax(const SoftmaxArguments arguments) {
  const long long warp = static_cast<long long>(blockIdx.x) * block_warps + threadIdx.x / 32;
  if (warp >= arguments.warps) {
    return;
  }
  const SparseRow row(arguments.table, warp);
  const auto score = [&](long long offset, int key) {
    // Fused or not, it must come out the same in each of the three sweeps.
    return __fmaf_rn(device::to_float(static_cast<const T*>(arguments.input)[offset]),
                     arguments.scale,
                     row.term<T>(arguments.terms[0], key) + row.term<T>(arguments.terms[1], key) +
                         row.term<T>(arguments.terms[2], key));
  };
  // The lowest finite number, so that a score of -inf gives 0 and not NaN.
  float largest = -0x1.fffffep127F;
  row.for_each([&](long long offset, int key) { largest = fmaxf(largest, score(offset, key)); });
  for (int distance = 16; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(device::all_lanes, largest, distance));
  }
  float sum = 0;
  row.for_each([&](long long offset, int key) { sum += expf(score(offset, key) - largest); });
  sum = device::warp_sum(sum);
  const float factor = sum == 0 ? 0 : 1 / sum;
  row.for_each([&](long long offset, int key) {
    static_cast<T*>(arguments.result)[offset] =
        device::from_float<T>(expf(score(offset, key) - largest) * factor);
  });
}

template <typename T>
__global__ void __launch_bounds__(32 * block_warps)
    softmax_backward(const SoftmaxArguments arguments) {
  const long long warp = static_cast<long long>(blockIdx.x) * block_warps + threadIdx.x / 32;
  if (warp >= arguments.warps) {
    return;
  }
  const SparseRow row(arguments.table, warp);
  const auto read = [](const void* tensor, long long offset) {
    return device::to_float(static_cast<const T*>(tensor)[offset]);
  };
  float mean = 0;
  row.for_each([&](long long offset, int /*key*/) {
    mean += read(arguments.input, offset) * read(arguments.gradient, offset);
  });
  mean = device::warp_sum(mean);
  row.for_each([&](long long offset, int /*key*/) {
    static_cast<T*>(arguments.result)[offset] =
        device::from_float<T>(arguments.scale * read(arguments.input, offset) *
                              (read(arguments.gradient, offset) - mean));
  });
}

}  // namespace opforge::attention
