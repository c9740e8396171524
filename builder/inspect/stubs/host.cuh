#pragma once

// For Clang alone: enough of host code's world to see which instances of a kernel it launches.

#include "stubs/device.cuh"
// The rest needs that.
#include "prelude/cmath.cuh"
#include "prelude/torch/accessors.cuh"
#include "prelude/torch/accumulate.cuh"
#include "prelude/torch/half.cuh"
#include "prelude/torch/macros.cuh"
#include "prelude/torch/scalar_type.cuh"
#include "prelude/utility.cuh"

using cudaError_t = int;
using cudaEvent_t = struct CUevent_st*;
using cublasHandle_t = struct cublasContext*;

/// Stands for a launch's kernel, whatever becomes of its arguments.
template <class Kernel>
void opforge_launches(Kernel* kernel);

namespace at {

template <ScalarType Type>
using __extra =
    std::conditional_t<Type == kHalf, Half, std::conditional_t<Type == kBFloat16, BFloat16, bool>>;

struct Tensor {
  template <class T = void>
  T* data_ptr() const;
  template <class T = void>
  T* mutable_data_ptr() const;
  template <class T = void>
  const T* const_data_ptr() const;
  template <class T>
  T* data() const;
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor32<T, N, Traits> packed_accessor32() const;
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor64<T, N, Traits> packed_accessor64() const;
  [[nodiscard]] int64_t numel() const;
  [[nodiscard]] int64_t dim() const;
  [[nodiscard]] int64_t size(int64_t) const;
  [[nodiscard]] int64_t stride(int64_t) const;
  [[nodiscard]] ScalarType scalar_type() const;
  [[nodiscard]] Tensor contiguous() const;
  [[nodiscard]] int options() const;
};

template <class... Sizes>
Tensor empty_like(const Tensor&, Sizes...);
template <class... Sizes>
Tensor zeros_like(const Tensor&, Sizes...);
Tensor empty(std::initializer_list<int64_t>, ...);
Tensor zeros(std::initializer_list<int64_t>, ...);

}  // namespace at

// clang-format off
#define OPFORGE_CASE(Type, ...) { using scalar_t = Type; (__VA_ARGS__)(); }
#define OPFORGE_EXTRA(Type, ...) OPFORGE_CASE(at::__extra<Type>, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
  OPFORGE_CASE(float, __VA_ARGS__) OPFORGE_CASE(double, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...) \
  OPFORGE_CASE(uint8_t, __VA_ARGS__) OPFORGE_CASE(int8_t, __VA_ARGS__) \
  OPFORGE_CASE(int16_t, __VA_ARGS__) OPFORGE_CASE(int, __VA_ARGS__) \
  OPFORGE_CASE(int64_t, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) \
  AT_DISPATCH_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_INTEGRAL_TYPES(__VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(type, name, ...) \
  OPFORGE_CASE(at::Half, __VA_ARGS__) OPFORGE_CASE(at::BFloat16, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(extra, type, name, ...) \
  AT_DISPATCH_FLOATING_TYPES(type, name, __VA_ARGS__) OPFORGE_EXTRA(extra, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(first, second, type, name, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND(first, type, name, __VA_ARGS__) OPFORGE_EXTRA(second, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(extra, type, name, ...) \
  AT_DISPATCH_ALL_TYPES(type, name, __VA_ARGS__) OPFORGE_EXTRA(extra, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(first, second, type, name, ...) \
  AT_DISPATCH_ALL_TYPES_AND(first, type, name, __VA_ARGS__) OPFORGE_EXTRA(second, __VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(type, name, ...) \
  { using index_t = int; (__VA_ARGS__)(); } { using index_t = int64_t; (__VA_ARGS__)(); }
// clang-format on
