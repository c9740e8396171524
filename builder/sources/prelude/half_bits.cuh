#pragma once

// Conversions between float and the bits of the 16-bit types, on any target and with no header.

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

namespace opforge_prelude {

struct Fp16 {
  __device__ static float widen(unsigned short bits) {
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  __device__ static unsigned short narrow(float value) {
    unsigned short bits = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

struct Bf16 {
  __device__ static float widen(unsigned short bits) {
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
  }
  /// Rounds to nearest even.
  __device__ static unsigned short narrow(float value) {
#if __CUDA_ARCH__ >= 800
    unsigned short bits = 0;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const unsigned bits = __float_as_uint(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0x7fff : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
#endif
  }
};

template <class To, class From>
__device__ To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace opforge_prelude
