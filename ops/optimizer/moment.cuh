#pragma once

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::device {

__device__ inline float advanced(float average, const Moment& moment, float sample) {
  return moment.beta * average + moment.one_minus_beta * sample;
}

/// 1 - beta^step. Subtracting a power from 1 would cancel most of its digits in the first steps.
__device__ inline float bias_correction(const Moment& moment, float step) {
  return -expm1f(step * moment.log_beta);
}

__device__ inline float value_or(const float* pointer, float fallback) {
  return pointer != nullptr ? *pointer : fallback;
}

}  // namespace opforge::device
