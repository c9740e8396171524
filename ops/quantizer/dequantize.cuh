#pragma once

#include "ops/device/early_start.cuh"
#include "ops/quantizer/codes.cuh"

namespace opforge::quantizer {

/// Finds the groups of a block's elements in 32 bits. To a block, a group that is larger than
/// itself looks like one of its own size that ends in the same place.
class GroupFinder {
 public:
  __device__ GroupFinder(const DequantizeArguments& arguments, long long start)
      : reciprocal_(arguments.block_reciprocal) {
    const long long size = arguments.codes.group_size.value;
    const Division place = divide(start, arguments.codes.group_size);
    first_ = place.quotient;
    head_ = max(place.remainder - max(size - dequantize_block_elements, 0LL), 0LL);
  }

  /// How many groups lie between the block's first element and this one.
  [[nodiscard]] __device__ unsigned distance_to(unsigned element) const {
    return __umulhi(2 * (head_ + element), reciprocal_);
  }
  [[nodiscard]] __device__ long long group_of(unsigned element) const {
    return first_ + distance_to(element);
  }

 private:
  unsigned reciprocal_;
  unsigned head_;
  long long first_;
};

/// `Packed` holds a vector of codes.
template <typename T, typename Packed>
__device__ void dequantize_vectors(const DequantizeArguments& arguments, long long start,
                                   unsigned vectors) {
  const Codes& codes = arguments.codes;
  const long long first = start / vector_size + threadIdx.x;
  Packed packed[dequantize_vectors_each];
#pragma unroll
  for (int turn = 0; turn < dequantize_vectors_each; ++turn) {
    if (turn * block_threads + threadIdx.x < vectors) {
      packed[turn] = static_cast<const Packed*>(codes.bytes)[first + turn * block_threads];
    }
  }
  const GroupFinder finder(arguments, start);
  Grid grids[dequantize_vectors_each];
#pragma unroll
  for (int turn = 0; turn < dequantize_vectors_each; ++turn) {
    if (const unsigned index = turn * block_threads + threadIdx.x; index < vectors) {
      grids[turn] = grid_of(codes, finder.group_of(index * vector_size));
    }
  }
#pragma unroll
  for (int turn = 0; turn < dequantize_vectors_each; ++turn) {
    if (const unsigned index = turn * block_threads + threadIdx.x; index < vectors) {
      const unsigned element = index * vector_size;
      const Floats levels = levels_of(packed[turn], bias_of(codes));
      const Floats values =
          finder.distance_to(element) == finder.distance_to(element + vector_size - 1)
              ? each([&](int at) { return grids[turn].at(levels[at]); })
              : each([&](int at) {
                  return grid_of(codes, finder.group_of(element + at)).at(levels[at]);
                });
      Vector<T>::rounded(values).store(arguments.output, first + turn * block_threads);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(block_threads) dequantize(const DequantizeArguments arguments) {
  device::wait_for_earlier_work();
  const long long start = 1LL * blockIdx.x * dequantize_block_elements;
  const unsigned count = min(arguments.count - start, 1LL * dequantize_block_elements);
  if (arguments.codes.bits == 8) {
    dequantize_vectors<T, uint2>(arguments, start, count / vector_size);
  } else {
    dequantize_vectors<T, unsigned>(arguments, start, count / vector_size);
  }
  if (threadIdx.x < count % vector_size) {
    const long long element = arguments.count - 1 - threadIdx.x;
    static_cast<T*>(arguments.output)[element] =
        device::from_float<T>(decode(arguments.codes, element));
  }
}

}  // namespace opforge::quantizer
