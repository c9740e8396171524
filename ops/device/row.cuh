#pragma once

#include "ops/device/vector.cuh"

namespace opforge::device {

/// Brings what is there into the L2 cache, which costs no register.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// A row of any width, moved in vectors. A `column` is the first of a vector's elements. Loads give
/// zeros past the width, and stores stop there.
///
/// `Whole` promises that the address and the width are multiples of a vector. That is far faster.
template <typename T, bool Whole>
class Row {
 public:
  /// A null array has only empty rows.
  __device__ Row(const void* array, long long first, int width)
      : data_(static_cast<T*>(const_cast<void*>(array)) + first),
        width_(array != nullptr ? width : 0) {}
  __device__ Row(T* data, int width) : data_(data), width_(width) {}

  [[nodiscard]] __device__ bool has(int column, int at = 0) const {
    return column + (Whole ? 0 : at) < width_;
  }
  [[nodiscard]] __device__ Floats load(int column) const {
    if constexpr (Whole) {
      return fetch_whole(column).widened();
    } else {
      return each([&](int at) { return has(column, at) ? to_float(data_[column + at]) : 0; });
    }
  }
  /// For a caller that has more loads to start before it waits for this one.
  [[nodiscard]] __device__ auto fetch(int column) const {
    if constexpr (Whole) {
      return fetch_whole(column);
    } else {
      return Widened{load(column)};
    }
  }
  __device__ void store(int column, const Floats& values) const {
    if constexpr (Whole) {
      if (has(column)) {
        Vector<T>::rounded(values).store(data_ + column, 0);
      }
    } else {
#pragma unroll
      for (int at = 0; at < vector_size; ++at) {
        if (has(column, at)) {
          data_[column + at] = from_float<T>(values[at]);
        }
      }
    }
  }
  __device__ void prefetch(int column) const {
    if (has(column)) {
      device::prefetch(data_ + column);
    }
  }

 private:
  struct Widened {
    Floats floats;

    [[nodiscard]] __device__ Floats widened() const { return floats; }
  };

  [[nodiscard]] __device__ Vector<T> fetch_whole(int column) const {
    return Vector<T>::load(data_ + column, 0, has(column));
  }

  T* data_;
  int width_;
};

/// A row of weights or of a table, which models may keep in fp32 whatever `T` is.
template <typename T, bool Whole>
struct ParameterRow {
  const void* array;
  long long first;
  int width;
  bool is_fp32;

  [[nodiscard]] __device__ Floats load(int column) const {
    return sizeof(T) == 4 || is_fp32 ? Row<float, Whole>(array, first, width).load(column)
                                     : Row<T, Whole>(array, first, width).load(column);
  }
};

}  // namespace opforge::device
