#pragma once

#include "ops/device/philox.cuh"
#include "ops/device/vector.cuh"
#include "ops/transformer/arguments.hpp"

// What the layer's kernels do to 8 neighbouring elements. An index counts such vectors.

namespace opforge::transformer {

using device::each;
using device::Floats;
using device::Vector;  // NOLINT(misc-unused-using-decls): the kernels use it.
static_assert(vector_size == device::vector_size);

__device__ inline float total(const Floats& terms) {
  return ((terms[0] + terms[1]) + (terms[2] + terms[3])) +
         ((terms[4] + terms[5]) + (terms[6] + terms[7]));
}

/// What it drops depends on the seed, the site and the index alone, so both passes agree.
class Dropper {
 public:
  __device__ explicit Dropper(const Dropout& dropout)
      : dropout_(dropout), seed_(dropout.seed == nullptr ? 0 : *dropout.seed) {}

  __device__ Floats operator()(const Floats& values, long long index) const {
    if (dropout_.seed == nullptr) {
      return values;
    }
    // Attention has the same seed, and a lane's number for the last word of its counters.
    const uint4 random = device::philox(
        {static_cast<unsigned>(index), static_cast<unsigned>(index >> 32), dropout_.site, 32},
        seed_);
    const unsigned words[4] = {random.x, random.y, random.z, random.w};
    return each([&](int at) {
      const unsigned bits = words[at / 2] >> at % 2 * 16 & 0xffff;
      return bits < dropout_.threshold ? 0 : values[at] * dropout_.factor;
    });
  }

 private:
  const Dropout& dropout_;
  unsigned long long seed_;
};

/// Adds up the block's rows of threads, and writes the first `width` sums. Every thread calls it.
template <int MostThreads>
__device__ void write_partials(const Floats& own, float* partials, int width) {
  __shared__ Floats by_thread[MostThreads];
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

}  // namespace opforge::transformer
