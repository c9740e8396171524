#pragma once

#include "ops/device/vector.cuh"
#include "ops/quantizer/arguments.hpp"

// Reading and writing packed integers.

namespace opforge::quantizer {

using device::each;
using device::Floats;
using device::Vector;
static_assert(vector_size == device::vector_size);

__device__ inline Division divide(long long number, const Divisor& divisor) {
  // The reciprocal is rounded down, so the estimate is right or short by one.
  const auto estimate = static_cast<long long>(__umul64hi(number, divisor.reciprocal));
  const long long rest = number - estimate * divisor.value;
  return rest < divisor.value ? Division{estimate, rest}
                              : Division{estimate + 1, rest - divisor.value};
}

/// From one vector's group and offset to the next one's, in fewer steps than a division takes.
__device__ inline void advance(Division& place, const Codes& codes) {
  place.quotient += codes.stride.quotient;
  place.remainder += codes.stride.remainder;
  if (place.remainder >= codes.group_size.value) {
    ++place.quotient;
    place.remainder -= codes.group_size.value;
  }
}

/// The numbers that a group's levels stand for.
struct Grid {
  float step;
  float origin;

  [[nodiscard]] __device__ float at(float level) const { return fmaf(level, step, origin); }
};

__device__ inline Grid signed_grid_of(const Codes& codes, long long group) {
  const auto* params = static_cast<const float*>(codes.params);
  return codes.asymmetric ? Grid{params[2 * group], params[2 * group + 1]} : Grid{params[group], 0};
}

__device__ inline Grid grid_of(const Codes& codes, long long group) {
  if (codes.minimums == nullptr) {
    return signed_grid_of(codes, group);
  }
  return {__fdividef(1, device::to_float(static_cast<const device::F16*>(codes.params)[group])),
          device::to_float(static_cast<const device::F16*>(codes.minimums)[group])};
}

/// A vector of codes as it is in memory. With 4 bits, `y` is unused.
__device__ inline uint2 load_codes(const Codes& codes, long long index) {
  return codes.bits == 8 ? static_cast<const uint2*>(codes.bytes)[index]
                         : uint2{static_cast<const unsigned*>(codes.bytes)[index], 0};
}

/// Added to a signed code, it gives an unsigned one.
__device__ inline unsigned bias_of(const Codes& codes) {
  return codes.minimums != nullptr ? 0 : 1U << (codes.bits - 1);
}

__device__ inline Floats levels_of(const Codes& codes, uint2 packed) {
  if (codes.bits == 4) {
    const unsigned evens = packed.x >> 4 & 0x0f0f0f0fU;
    const unsigned odds = packed.x & 0x0f0f0f0fU;
    packed = {__byte_perm(evens, odds, 0x5140), __byte_perm(evens, odds, 0x7362)};
  }
  // A byte at the low end of 2^23's bits makes 2^23 plus that byte, faster than a conversion does.
  constexpr unsigned base = 0x4b000000;
  const unsigned bias = bias_of(codes);
  return each([&](int at) {
    const unsigned biased = (at < 4 ? packed.x : packed.y) ^ bias * 0x01010101U;
    return __uint_as_float(__byte_perm(biased, base, 0x7440 + at % 4)) -
           __uint_as_float(base + bias);
  });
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

/// Stores the first `count` levels, each of which has had `rounder` added.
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
    static_cast<uint2*>(bytes)[index] = packed;
  } else {
    static_cast<unsigned*>(bytes)[index] = packed.x;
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
