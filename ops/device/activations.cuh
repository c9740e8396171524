#pragma once

// SiLU and both forms of GELU are x times the share of a distribution that lies below x.

namespace opforge::device {

struct Distribution {
  float below;
  float density;
};

/// Unless it is `Precise`, it is a few of fp32's roundings off.
template <bool Precise = false>
__device__ Distribution logistic_at(float x) {
  if constexpr (Precise) {
    const float odds = expf(-fabsf(x));
    const float larger = 1 / (1 + odds);
    return {x < 0 ? odds * larger : larger, odds * larger * larger};
  } else {
    const float below = __fdividef(1, 1 + __expf(-x));
    return {below, below * (1 - below)};
  }
}

__device__ inline Distribution normal_at(float x) {
  return {0.5F + 0.5F * erff(x * 0.70710678F), 0.39894228F * __expf(-0.5F * x * x)};
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u, and u = sqrt(2 / pi) (x + 0.044715 x^3).
template <bool Precise = false>
__device__ Distribution nearly_normal_at(float x) {
  constexpr float linear = 2 * 0.79788456F;
  constexpr float cubic = linear * 0.044715F;
  const Distribution there = logistic_at<Precise>(x * (linear + cubic * x * x));
  return {there.below, there.density * (linear + 3 * cubic * x * x)};
}

}  // namespace opforge::device
