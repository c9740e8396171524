#pragma once

#include "ops/device/dtypes.cuh"
#include "ops/optimizer/table.cuh"

// A tile is a run of elements that one block streams through. Each thread holds its share in fp32.

namespace opforge::device {

/// Blocks on each multiprocessor that are enough to keep memory busy. Without this in its launch
/// bounds, ptxas may spill a kernel's registers to fit more.
constexpr int least_blocks = 3;

template <int Size>
struct Fragment {
  static constexpr int size = Size;

  float values[Size];

  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }
};

template <typename T, int Width>
struct alignas(Width * sizeof(T)) Vector {
  T elements[Width];
};

/// A full tile whose arrays are aligned: each thread makes `Depth` accesses of `Width` elements.
template <int Width, int Depth>
struct WholeTile {
  long long start;

  template <typename T>
  __device__ Fragment<Width * Depth> load(const T* array) const {
    const auto* vectors = reinterpret_cast<const Vector<T, Width>*>(array + start) + threadIdx.x;
    Fragment<Width * Depth> fragment;
#pragma unroll
    for (int row = 0; row < Depth; ++row) {
      const Vector<T, Width> vector = vectors[row * tile_threads];
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        fragment[row * Width + i] = to_float(vector.elements[i]);
      }
    }
    return fragment;
  }

  template <typename T>
  __device__ void store(T* array, const Fragment<Width * Depth>& fragment) const {
    auto* vectors = reinterpret_cast<Vector<T, Width>*>(array + start) + threadIdx.x;
#pragma unroll
    for (int row = 0; row < Depth; ++row) {
      Vector<T, Width> vector;
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        vector.elements[i] = from_float<T>(fragment[row * Width + i]);
      }
      vectors[row * tile_threads] = vector;
    }
  }

  [[nodiscard]] __device__ bool holds(int /*index*/) const { return true; }
  /// Where an element of a fragment lies in the tensor.
  [[nodiscard]] __device__ long long index_of(int index) const {
    return start + (index / Width * tile_threads + threadIdx.x) * Width + index % Width;
  }
};

/// Any other tile. Neighbouring threads take neighbouring elements, so accesses still coalesce.
/// What lies past `count` loads as 0.
template <int Size>
struct PartTile {
  long long start;
  int count;

  template <typename T>
  __device__ Fragment<Size> load(const T* array) const {
    Fragment<Size> fragment;
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      fragment[i] = to_float(holds(i) ? (array + start)[offset_of(i)] : T{});
    }
    return fragment;
  }

  template <typename T>
  __device__ void store(T* array, const Fragment<Size>& fragment) const {
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      if (holds(i)) {
        (array + start)[offset_of(i)] = from_float<T>(fragment[i]);
      }
    }
  }

  /// Whether this element of a fragment is one of the tensor's.
  [[nodiscard]] __device__ bool holds(int index) const { return offset_of(index) < count; }
  [[nodiscard]] __device__ long long index_of(int index) const { return start + offset_of(index); }

 private:
  __device__ static int offset_of(int index) {
    return index * tile_threads + static_cast<int>(threadIdx.x);
  }
};

/// Calls `work` with a tensor's tile of that index: as a WholeTile if it is full and all of
/// `arrays` are aligned there, else as a PartTile. A null array counts as aligned.
template <int Width, int Depth = 1, typename Work, typename... T>
__device__ void with_tile(Extent extent, long long index, const Work& work, const T*... arrays) {
  constexpr int size = Width * Depth * tile_threads;
  const long long start = max(index * size - extent.lead, 0LL);
  const long long end = min((index + 1) * size - extent.lead, static_cast<long long>(extent.count));
  const bool aligned =
      ((arrays == nullptr ||
        (reinterpret_cast<unsigned long long>(arrays) + start * sizeof(T)) % (Width * sizeof(T)) ==
            0) &&
       ...);
  if (aligned && end - start == size) {
    work(WholeTile<Width, Depth>{start});
  } else {
    work(PartTile<Width * Depth>{start, static_cast<int>(end - start)});
  }
}

}  // namespace opforge::device
