#pragma once

// gpuAtomicAdd and its kin, from <ATen/cuda/Atomic.cuh>.

#include "prelude/torch/atomic_update.cuh"
#include "prelude/torch/declared.cuh"

#ifndef OPFORGE_INSPECTING
namespace opforge_prelude {

__device__ inline int add_atomically(int* target, int value) {
  return ::atomicAdd(target, value);
}
__device__ inline int64_t add_atomically(int64_t* target, int64_t value) {
  return ::atomicAdd(reinterpret_cast<unsigned long long*>(target), value);
}
__device__ inline float add_atomically(float* target, float value) {
  return ::atomicAdd(target, value);
}
#if __CUDA_ARCH__ >= 600
__device__ inline double add_atomically(double* target, double value) {
  return ::atomicAdd(target, value);
}
#endif

// A NaN wins over any number.
template <class T>
__device__ T greater_of(T a, T b) {
  return b != b || a < b ? b : a;
}
template <class T>
__device__ T lesser_of(T a, T b) {
  return b != b || b < a ? b : a;
}

/// The types that PyTorch has atomics for.
template <class T>
using Atomic = std::enable_if_t<std::__is_among<T, uint8_t, int8_t, int16_t, int32_t, int64_t,
                                                float, double, c10::Half, c10::BFloat16>::value,
                                T>;

}  // namespace opforge_prelude

// gpuAtomicAdd takes whatever CUDA's atomicAdd does, too.
template <class T>
__device__ auto gpuAtomicAdd(T* target, std::type_identity_t<T> value)
    -> std::enable_if_t<std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long> ||
                            (std::is_class_v<T> && !std::is_base_of_v<c10::Half, T> &&
                             !std::is_base_of_v<c10::BFloat16, T>),
                        decltype(atomicAdd(target, value))> {
  return atomicAdd(target, value);
}
template <class T>
__device__ T gpuAtomicAdd(T* target, opforge_prelude::Atomic<T> value) {
  return opforge_prelude::add_atomically(target, value);
}
__device__ inline void gpuAtomicAdd(bool* target, bool value) {
  opforge_prelude::update_atomically(target, [value](bool old) { return old || value; });
}
template <class T>
__device__ void gpuAtomicAdd(c10::complex<T>* target, c10::complex<T> value) {
  gpuAtomicAdd(&target->real_, value.real_);
  gpuAtomicAdd(&target->imag_, value.imag_);
}
template <class T>
__device__ void gpuAtomicAddNoReturn(T* target, std::type_identity_t<T> value) {
  gpuAtomicAdd(target, value);
}

template <class T>
__device__ T gpuAtomicMul(T* target, opforge_prelude::Atomic<T> value) {
  return opforge_prelude::update_atomically(target, [value](T old) { return old * value; });
}
// Between two zeros, a 16-bit float keeps the old one and the others take the new one.
template <class T>
__device__ T gpuAtomicMax(T* target, opforge_prelude::Atomic<T> value) {
  return opforge_prelude::update_atomically(target, [value](T old) {
    using opforge_prelude::greater_of;
    return std::is_class_v<T> ? greater_of(old, value) : greater_of(value, old);
  });
}
template <class T>
__device__ T gpuAtomicMin(T* target, opforge_prelude::Atomic<T> value) {
  return opforge_prelude::update_atomically(target, [value](T old) {
    using opforge_prelude::lesser_of;
    return std::is_class_v<T> ? lesser_of(old, value) : lesser_of(value, old);
  });
}
#endif
