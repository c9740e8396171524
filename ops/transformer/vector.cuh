#pragma once

#include "ops/device/fragment.cuh"
#include "ops/device/philox.cuh"
#include "ops/transformer/arguments.hpp"

// What the layer's kernels do to 8 neighbouring elements. An index counts such vectors.

namespace opforge::transformer {

struct Floats {
  float values[vector_size];

  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }
};

/// As it is in memory, which takes the fewest registers while a load is in flight.
template <typename T>
struct alignas(16) Vector {
  unsigned words[vector_size * sizeof(T) / 4];

  /// Zeros unless it `exists`.
  __device__ static Vector load(const void* array, long long index, bool exists = true) {
    Vector vector{};
    if (exists) {
      vector = static_cast<const Vector*>(array)[index];
    }
    return vector;
  }
  __device__ void store(void* array, long long index) const {
    static_cast<Vector*>(array)[index] = *this;
  }

  __device__ static Vector rounded(const Floats& floats) {
    Vector vector;
#pragma unroll
    for (int word = 0; word < static_cast<int>(sizeof words) / 4; ++word) {
      if constexpr (sizeof(T) == 4) {
        vector.words[word] = __float_as_uint(floats[word]);
      } else {
        vector.words[word] = device::pack_pair<T>(floats[2 * word], floats[2 * word + 1]);
      }
    }
    return vector;
  }
  [[nodiscard]] __device__ Floats widened() const {
    Floats floats;
#pragma unroll
    for (int at = 0; at < vector_size; ++at) {
      if constexpr (sizeof(T) == 4) {
        floats[at] = __uint_as_float(words[at]);
      } else {
        floats[at] = device::to_float(T{static_cast<unsigned short>(words[at / 2] >> at % 2 * 16)});
      }
    }
    return floats;
  }
};

/// The floats that `make(index)` gives.
template <typename Make>
__device__ Floats each(const Make& make) {
  Floats floats;
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    floats[at] = make(at);
  }
  return floats;
}

__device__ inline void add_to(Floats& sums, const Floats& terms) {
  sums = each([&](int at) { return sums[at] + terms[at]; });
}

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
