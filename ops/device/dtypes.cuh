#pragma once

// The element types, with no CUDA header. Arithmetic is done in fp32, so only conversions are here.

namespace opforge::device {

struct F16 {
  unsigned short bits;
};

struct Bf16 {
  unsigned short bits;
};

__device__ inline float to_float(float value) {
  return value;
}

// Conversions need no fp16 arithmetic: every target has them.
__device__ inline float to_float(F16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

__device__ inline float to_float(Bf16 value) {
  return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}

/// Rounds to nearest, ties to even.
template <typename T>
__device__ T from_float(float value);

template <>
__device__ inline float from_float<float>(float value) {
  return value;
}

template <>
__device__ inline F16 from_float<F16>(float value) {
  F16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

template <>
__device__ inline Bf16 from_float<Bf16>(float value) {
  Bf16 result;
#if OPFORGE_HAS_BF16
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
  // Adding just under half a unit, and the kept part's last bit, carries exactly when rounding goes
  // up. A NaN is set apart, since the carry could turn it into an infinity or a zero.
  const unsigned bits = __float_as_uint(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  result.bits = is_nan ? 0x7fff : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
#endif
  return result;
}

}  // namespace opforge::device
