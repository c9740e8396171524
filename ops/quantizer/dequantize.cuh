#pragma once

#include "ops/quantizer/codes.cuh"

namespace opforge::quantizer {

template <typename T>
__global__ void __launch_bounds__(block_threads) dequantize(const DequantizeArguments arguments) {
  const Codes& codes = arguments.codes;
  const long long first = 1LL * blockIdx.x * block_threads * thread_vectors + threadIdx.x;
  const auto whole = static_cast<int>(
      min(arguments.count / vector_size - first, 1LL * block_threads * thread_vectors));
  uint2 packed[thread_vectors];
#pragma unroll
  for (int turn = 0; turn < thread_vectors; ++turn) {
    if (turn * block_threads < whole) {
      packed[turn] = load_codes(codes, first + turn * block_threads);
    }
  }
  Grid grids[thread_vectors];
  bool in_one_group[thread_vectors];
  Division place = divide(first * vector_size, codes.group_size);
#pragma unroll
  for (int turn = 0; turn < thread_vectors; ++turn) {
    in_one_group[turn] =
        turn * block_threads < whole && place.remainder <= codes.group_size.value - vector_size;
    if (in_one_group[turn]) {
      grids[turn] = grid_of(codes, place.quotient);
    }
    advance(place, codes);
  }
  unsigned left_over = 0;
#pragma unroll
  for (int turn = 0; turn < thread_vectors; ++turn) {
    if (in_one_group[turn]) {
      const Floats levels = levels_of(codes, packed[turn]);
      Vector<T>::rounded(each([&](int at) {
        return grids[turn].at(levels[at]);
      })).store(arguments.output, first + turn * block_threads);
    } else {
      left_over |= 1U << turn;
    }
  }
  for (long long index = first; left_over != 0; left_over >>= 1, index += block_threads) {
    const long long end = left_over % 2 == 0 ? 0 : min((index + 1) * vector_size, arguments.count);
#pragma unroll 1
    for (long long element = index * vector_size; element < end; ++element) {
      static_cast<T*>(arguments.output)[element] = device::from_float<T>(decode(codes, element));
    }
  }
}

}  // namespace opforge::quantizer
