#pragma once

#include "ops/device/fragment.cuh"

// 8 neighbouring elements, which a thread moves at once. An index counts such vectors.

namespace opforge::device {

inline constexpr int vector_size = 8;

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
  /// Its lines are the first to leave the cache.
  __device__ static Vector load_streaming(const void* array, long long index) {
    constexpr int quads = sizeof(Vector) / sizeof(uint4);
    Vector vector;
#pragma unroll
    for (int quad = 0; quad < quads; ++quad) {
      const uint4 loaded = __ldcs(static_cast<const uint4*>(array) + quads * index + quad);
      memcpy(vector.words + 4 * quad, &loaded, sizeof loaded);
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
        vector.words[word] = pack_pair<T>(floats[2 * word], floats[2 * word + 1]);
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
        floats[at] = to_float(T{static_cast<unsigned short>(words[at / 2] >> at % 2 * 16)});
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

}  // namespace opforge::device
