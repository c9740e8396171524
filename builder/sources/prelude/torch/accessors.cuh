#pragma once

// Tensor accessors. The classes have the names and parameters that PyTorch 2.11 gives them, since a
// kernel's name spells them out. In earlier releases, the aliases in `at` are the classes.

#include "prelude/c_types.cuh"
#include "prelude/torch/namespaces.cuh"

namespace c10 {
template <class T>
class ArrayRef;
template <class T>
class HeaderOnlyArrayRef;
}  // namespace c10

namespace torch {
namespace headeronly {

template <class T>
struct DefaultPtrTraits {
  using PtrType = T*;
};
template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};

namespace detail {

/// `Extents` is a pointer to the sizes or the strides, or an array of them.
template <class Pointer, class Extents, class Index>
class __strided {
 public:
  using PtrType = Pointer;

  __device__ Index size(Index axis) const { return sizes_[axis]; }
  __device__ Index stride(Index axis) const { return strides_[axis]; }
  __device__ PtrType data() const { return data_; }

  PtrType data_;
  Extents sizes_;
  Extents strides_;
};

template <class Sizes, class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
class TensorAccessorBase : public __strided<typename Traits<T>::PtrType, const Index*, Index> {
 public:
  __device__ TensorAccessorBase(typename Traits<T>::PtrType data, const Index* sizes,
                                const Index* strides) {
    this->data_ = data;
    this->sizes_ = sizes;
    this->strides_ = strides;
  }
};

template <class Sizes, class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
class TensorAccessor : public TensorAccessorBase<Sizes, T, N, Traits, Index> {
  using Item = TensorAccessor<Sizes, T, N - 1, Traits, Index>;

 public:
  using TensorAccessor::TensorAccessorBase::TensorAccessorBase;

  __device__ Item operator[](Index at) {
    return {this->data_ + this->strides_[0] * at, this->sizes_ + 1, this->strides_ + 1};
  }
  __device__ const Item operator[](Index at) const {
    return {this->data_ + this->strides_[0] * at, this->sizes_ + 1, this->strides_ + 1};
  }
};

template <class Sizes, class T, template <class> class Traits, class Index>
class TensorAccessor<Sizes, T, 1, Traits, Index>
    : public TensorAccessorBase<Sizes, T, 1, Traits, Index> {
 public:
  using TensorAccessor::TensorAccessorBase::TensorAccessorBase;

  __device__ T& operator[](Index at) { return this->data_[this->strides_[0] * at]; }
  __device__ const T& operator[](Index at) const { return this->data_[this->strides_[0] * at]; }
};

/// Only the host makes one.
template <class Check, class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
class GenericPackedTensorAccessorBase
    : public __strided<typename Traits<T>::PtrType, Index[N], Index> {};

template <class Item, class Check, class T, size_t N,
          template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class GenericPackedTensorAccessor
    : public GenericPackedTensorAccessorBase<Check, T, N, Traits, Index> {
 public:
  __device__ Item operator[](Index at) {
    return {this->data_ + this->strides_[0] * at, this->sizes_ + 1, this->strides_ + 1};
  }
  __device__ const Item operator[](Index at) const {
    return {this->data_ + this->strides_[0] * at, this->sizes_ + 1, this->strides_ + 1};
  }
};

template <class Item, class Check, class T, template <class> class Traits, class Index>
class GenericPackedTensorAccessor<Item, Check, T, 1, Traits, Index>
    : public GenericPackedTensorAccessorBase<Check, T, 1, Traits, Index> {
 public:
  __device__ T& operator[](Index at) { return this->data_[this->strides_[0] * at]; }
  __device__ const T& operator[](Index at) const { return this->data_[this->strides_[0] * at]; }
};

template <size_t N, class Index>
struct HeaderOnlyIndexBoundsCheck;

}  // namespace detail

#define OPFORGE_ACCESSOR                                                         \
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, \
            class Index = int64_t>

OPFORGE_ACCESSOR using HeaderOnlyTensorAccessor =
    detail::TensorAccessor<c10::HeaderOnlyArrayRef<int64_t>, T, N, Traits, Index>;
OPFORGE_ACCESSOR using HeaderOnlyGenericPackedTensorAccessor =
    detail::GenericPackedTensorAccessor<HeaderOnlyTensorAccessor<T, N - 1, Traits, Index>,
                                        detail::HeaderOnlyIndexBoundsCheck<N, Index>, T, N, Traits,
                                        Index>;

}  // namespace headeronly
}  // namespace torch

namespace at {

using torch::headeronly::DefaultPtrTraits;
using torch::headeronly::RestrictPtrTraits;

namespace detail {
template <size_t N, class Index>
struct IndexBoundsCheck;
}  // namespace detail

OPFORGE_ACCESSOR using TensorAccessorBase =
    torch::headeronly::detail::TensorAccessorBase<c10::ArrayRef<int64_t>, T, N, Traits, Index>;
OPFORGE_ACCESSOR using GenericPackedTensorAccessorBase =
    torch::headeronly::detail::GenericPackedTensorAccessorBase<detail::IndexBoundsCheck<N, Index>,
                                                               T, N, Traits, Index>;
OPFORGE_ACCESSOR using TensorAccessor =
    torch::headeronly::detail::TensorAccessor<c10::ArrayRef<int64_t>, T, N, Traits, Index>;
OPFORGE_ACCESSOR using GenericPackedTensorAccessor =
    torch::headeronly::detail::GenericPackedTensorAccessor<TensorAccessor<T, N - 1, Traits, Index>,
                                                           detail::IndexBoundsCheck<N, Index>, T, N,
                                                           Traits, Index>;
OPFORGE_ACCESSOR using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
#undef OPFORGE_ACCESSOR

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

}  // namespace at
