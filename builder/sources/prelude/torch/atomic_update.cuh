#pragma once

// Atomic updates of any number, and the fastest atomic addition of PyTorch's 16-bit floats.

#include "prelude/torch/half.cuh"

#ifndef OPFORGE_INSPECTING
namespace opforge_prelude {

/// Replaces `*target` with `change(*target)`, and returns what it held. A type of under 32 bits is
/// swapped as part of its word.
template <class T, class Change>
__device__ T update_atomically(T* target, Change change) {
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  using Bits = std::make_unsigned_t<T>;
  const unsigned offset = reinterpret_cast<size_t>(target) & (sizeof(Word) - sizeof(T));
  auto* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(target) - offset);
  const unsigned shift = 8 * offset;
  const Word others = ~(Word(Bits(-1)) << shift);
  for (Word seen = *word;;) {
    const T old = same_bits<T>(Bits(seen >> shift));
    const Word changed = same_bits<Bits>(T(change(old)));
    const Word found = ::atomicCAS(word, seen, (seen & others) | changed << shift);
    if (found == seen) {
      return old;
    }
    seen = found;
  }
}

template <class T>
__device__ T add_atomically(T* target, T value) {
  return update_atomically(target, [value](T old) { return old + value; });
}

#if __CUDA_ARCH__ >= 700
__device__ inline c10::Half add_atomically(c10::Half* target, c10::Half value) {
  asm volatile("atom.add.noftz.f16 %0, [%1], %0;" : "+h"(value.x) : "l"(target) : "memory");
  return value;
}
#endif

#if __CUDA_ARCH__ >= 900
__device__ inline c10::BFloat16 add_atomically(c10::BFloat16* target, c10::BFloat16 value) {
  asm volatile("atom.add.noftz.bf16 %0, [%1], %0;" : "+h"(value.x) : "l"(target) : "memory");
  return value;
}
#elif __CUDA_ARCH__ >= 800
// This keeps subnormal numbers under --ftz, as CUDA's atomicAdd does.
__device__ inline c10::BFloat16 add_atomically(c10::BFloat16* target, c10::BFloat16 value) {
  return update_atomically(target, [value](c10::BFloat16 sum) {
    constexpr unsigned short one = 0x3f80;
    asm("fma.rn.bf16 %0, %1, %2, %0;" : "+h"(sum.x) : "h"(value.x), "h"(one));
    return sum;
  });
}
#endif

}  // namespace opforge_prelude

namespace c10 {
// As a template, it gives way to the overload that a source declares for itself.
template <class T>
__device__ T atomicAdd(T* target, __if_sixteen_bits<T> value) {
  return opforge_prelude::add_atomically(target, value);
}
}  // namespace c10
#endif
