#pragma once

// A tensor of any rank as a kernel's parameter, and the offset of its n-th element.

#include "prelude/torch/namespaces.cuh"

#define MAX_TENSORINFO_DIMS 25

namespace at {
namespace cuda {
namespace detail {

template <class T, class Index>
struct TensorInfo {
  // With a constructor, a derived class may use the padding at the end, as it does on the host.
  __device__ TensorInfo() : data(nullptr), dims(0) {}

  __device__ bool isContiguous() const { return dims == 1 && strides[0] == 1; }

  T* data;
  Index sizes[MAX_TENSORINFO_DIMS];
  Index strides[MAX_TENSORINFO_DIMS];
  int dims;
};

/// `Rank` is -1 where only the tensor knows it.
template <class T, class Index, int Rank>
struct IndexToOffset {
  __device__ static Index get(Index position, const TensorInfo<T, Index>& tensor) {
    Index offset = 0;
    for (int axis = (Rank == -1 ? tensor.dims : Rank) - 1; axis > 0; --axis) {
      offset += position % tensor.sizes[axis] * tensor.strides[axis];
      position /= tensor.sizes[axis];
    }
    return offset + position * tensor.strides[0];
  }
};

}  // namespace detail
}  // namespace cuda
}  // namespace at
