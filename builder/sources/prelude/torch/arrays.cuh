#pragma once

// Arrays of a fixed size that kernels take by value, or load as one vector.

#include "prelude/torch/namespaces.cuh"

namespace at {

namespace detail {

template <class T, int Size>
struct Array {
  T data[Size];

  Array() = default;
  __device__ Array(T value) {
    for (T& element : data) {
      element = value;
    }
  }

  __device__ static constexpr int size() { return Size; }
  __device__ T operator[](int index) const { return data[index]; }
  __device__ T& operator[](int index) { return data[index]; }
};

}  // namespace detail

namespace native {
namespace memory {

template <class T, int Size>
struct alignas(Size * sizeof(T)) aligned_vector {
  T val[Size];
};

}  // namespace memory
}  // namespace native
}  // namespace at
