#pragma once

#include "ops/device/vector.cuh"
#include "ops/quantizer/arguments.hpp"

// Reading and writing packed integers.

namespace opforge::quantizer {

using device::each;
using device::Floats;
using device::Vector;
static_assert(vector_size == device::vector_size);

struct Division {
  long long quotient = 0;
  long long remainder = 0;
};

__device__ inline Division divide(long long number, const Divisor& divisor) {
  // The reciprocal is rounded down, so the estimate is right or short by one.
  const auto estimate = static_cast<long long>(__umul64hi(number, divisor.reciprocal));
  const long long rest = number - estimate * divisor.value;
  return rest < divisor.value ? Division{estimate, rest}
                              : Division{estimate + 1, rest - divisor.value};
}

/// The numbers that a group's levels stand for.
struct Grid {
  float step;
  float origin;

  [[nodiscard]] __device__ float at(float level) const { return fmaf(level, step, origin); }
};

__device__ inline const float* params_of(const Codes& codes, long long group) {
  return static_cast<const float*>(codes.params) + (codes.asymmetric ? 2 * group : group);
}

__device__ inline Grid grid_of(const Codes& codes, long long group) {
  if (codes.minimums == nullptr) {
    const float* params = params_of(codes, group);
    return {params[0], codes.asymmetric ? params[1] : 0};
  }
  return {__fdividef(1, device::to_float(static_cast<const device::F16*>(codes.params)[group])),
          device::to_float(static_cast<const device::F16*>(codes.minimums)[group])};
}

/// Added to a signed code, it gives an unsigned one.
__device__ inline unsigned bias_of(const Codes& codes) {
  return codes.minimums != nullptr ? 0 : 1U << (codes.bits - 1);
}

__device__ inline Floats levels_of(uint2 bytes, unsigned bias) {
  // A byte at the low end of 2^23's bits makes 2^23 plus that byte, faster than a conversion does.
  constexpr unsigned base = 0x4b000000;
  return each([&](int at) {
    const unsigned biased = (at < 4 ? bytes.x : bytes.y) ^ bias * 0x01010101U;
    return __uint_as_float(__byte_perm(biased, base, 0x7440 + at % 4)) -
           __uint_as_float(base + bias);
  });
}

__device__ inline Floats levels_of(unsigned halves, unsigned bias) {
  const Floats apart = levels_of(uint2{halves >> 4 & 0x0f0f0f0fU, halves & 0x0f0f0f0fU}, bias);
  return each([&](int at) { return apart[at % 2 * 4 + at / 2]; });
}

/// One element, wherever it lies.
__device__ inline float decode(const Codes& codes, long long element) {
  const auto* bytes = static_cast<const unsigned char*>(codes.bytes);
  const unsigned code =
      codes.bits == 8 ? bytes[element] : bytes[element / 2] >> (element % 2 == 0 ? 4 : 0) & 15;
  const unsigned bias = bias_of(codes);
  return grid_of(codes, divide(element, codes.group_size).quotient)
      .at(static_cast<float>(code ^ bias) - static_cast<float>(bias));
}

/// Adding it rounds a small number to an integer, ties to even, and leaves that in the low bits.
inline constexpr float rounder = 0x1.8p23F;

/// Stores the first `count` levels, each of which has had `rounder` added. They yield the cache to
/// input that will be read again.
__device__ inline void store_codes(void* bytes, int bits, long long index, const Floats& levels,
                                   int count) {
  const auto low_bytes = [&](int first, int stride) {
    const auto word = [&](int nth) { return __float_as_uint(levels[first + nth * stride]); };
    return __byte_perm(__byte_perm(word(0), word(1), 0x40), __byte_perm(word(2), word(3), 0x40),
                       0x5410);
  };
  const uint2 packed =
      bits == 8 ? uint2{low_bytes(0, 1), low_bytes(4, 1)}
                : uint2{(low_bytes(0, 2) << 4 & 0xf0f0f0f0U) | (low_bytes(1, 2) & 0x0f0f0f0fU), 0};
  if (count < vector_size) {
    for (int at = 0; at < count * bits / 8; ++at) {
      static_cast<unsigned char*>(bytes)[index * bits + at] =
          (at < 4 ? packed.x : packed.y) >> at % 4 * 8;
    }
  } else if (bits == 8) {
    __stcs(static_cast<uint2*>(bytes) + index, packed);
  } else {
    __stcs(static_cast<unsigned*>(bytes) + index, packed.x);
  }
}

/// Stores the first `count` values.
template <typename T>
__device__ void store_numbers(void* array, long long index, const Floats& values, int count) {
  if (count == vector_size) {
    Vector<T>::rounded(values).store(array, index);
    return;
  }
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    if (at < count) {
      static_cast<T*>(array)[index * vector_size + at] = device::from_float<T>(values[at]);
    }
  }
}

}  // namespace opforge::quantizer
