#pragma once

#include "ops/device/dtypes.cuh"

namespace opforge::device {

/// The widest access that a thread can make.
constexpr int vector_bytes = 16;

__device__ inline bool is_vector_aligned(const void* pointer) {
  return reinterpret_cast<unsigned long long>(pointer) % vector_bytes == 0;
}

/// One thread's share of a tile, which is a run of elements that a block of `Threads` streams
/// through. The share is held in fp32. Which elements it is depends on the access, so a fragment
/// must be stored in the way that it was loaded.
template <typename T, int Threads>
struct Fragment {
  static constexpr int size = vector_bytes / sizeof(T);
  static constexpr int tile_size = size * Threads;

  float values[size];

  /// For a whole tile that starts on a vector boundary: one access a thread.
  __device__ void load_whole(const T* tile) {
    const Vector vector = reinterpret_cast<const Vector*>(tile)[threadIdx.x];
#pragma unroll
    for (int i = 0; i < size; ++i) {
      values[i] = to_float(vector.elements[i]);
    }
  }

  __device__ void store_whole(T* tile) const {
    Vector vector;
#pragma unroll
    for (int i = 0; i < size; ++i) {
      vector.elements[i] = from_float<T>(values[i]);
    }
    reinterpret_cast<Vector*>(tile)[threadIdx.x] = vector;
  }

  /// For the first `count` elements of a tile anywhere. Neighbouring threads take neighbouring
  /// elements, so the accesses still coalesce.
  __device__ void load_part(const T* tile, int count) {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const int index = i * Threads + static_cast<int>(threadIdx.x);
      values[i] = to_float(index < count ? tile[index] : T{});
    }
  }

  __device__ void store_part(T* tile, int count) const {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const int index = i * Threads + static_cast<int>(threadIdx.x);
      if (index < count) {
        tile[index] = from_float<T>(values[i]);
      }
    }
  }

 private:
  struct alignas(vector_bytes) Vector {
    T elements[size];
  };
};

}  // namespace opforge::device
