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

/// `Packed` holds a vector of codes. A thread stores 16 bytes at a time, so that a warp's stores
/// fill their sectors. In fp32 that is half a vector, and its neighbour takes the other half.
template <typename T, typename Packed>
__device__ void dequantize_vectors(const DequantizeArguments& arguments, long long start,
                                   unsigned vectors) {
  constexpr int sharers = sizeof(Vector<T>) / sizeof(uint4);
  constexpr int turns = dequantize_vectors_each * sharers;
  const auto for_each = [&](const auto& visit) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      if (const unsigned index = turn * (block_threads / sharers) + threadIdx.x / sharers;
          index < vectors) {
        visit(turn, index);
      }
    }
  };
  const Codes& codes = arguments.codes;
  const Packed* input = static_cast<const Packed*>(codes.bytes) + start / vector_size;
  uint4* output =
      static_cast<uint4*>(arguments.output) + start / vector_size * sharers + threadIdx.x;

  Packed packed[turns];
  for_each([&](int turn, unsigned index) { packed[turn] = input[index]; });
  const GroupFinder finder(arguments, start);
  Grid grids[turns];
  for_each([&](int turn, unsigned index) {
    grids[turn] = grid_of(codes, finder.group_of(index * vector_size));
  });
  for_each([&](int turn, unsigned index) {
    const unsigned element = index * vector_size;
    const Floats levels = levels_of(packed[turn], bias_of(codes));
    const Vector<T> values = Vector<T>::rounded(
        finder.distance_to(element) == finder.distance_to(element + vector_size - 1)
            ? each([&](int at) { return grids[turn].at(levels[at]); })
            : each([&](int at) {
                return grid_of(codes, finder.group_of(element + at)).at(levels[at]);
              }));
    const auto word = [&](int nth) {
      return threadIdx.x % sharers == 0 ? values.words[nth] : values.words[4 * (sharers - 1) + nth];
    };
    output[turn * block_threads] = {word(0), word(1), word(2), word(3)};
  });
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
