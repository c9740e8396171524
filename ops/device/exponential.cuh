#pragma once

namespace opforge::device {

inline constexpr float log2_e = 1.4426950408889634F;

/// Within 2 units in the last place. What is below 2^-126 becomes 0, which spares `exp2f` three
/// instructions.
__device__ inline float power_of_two(float exponent) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

}  // namespace opforge::device
