#pragma once

#include "ops/device/activations.cuh"
#include "ops/transformer_inference/arguments.hpp"

namespace opforge::decoder {

__device__ inline float capped(float value, float cap) {
  return cap * tanhf(__fdividef(value, cap));
}

/// Turns a product's sums, which have their biases, into what it adds to its residual.
template <int Count>
__device__ void finish(float (&sums)[Count], const float (&ups)[Count], const Product& product,
                       const Model& model) {
  const auto apply = [&](const auto& function) {
#pragma unroll
    for (float& sum : sums) {
      sum = function(sum);
    }
  };
  if (product.function == Function::none) {
    if (product.gives_logits && model.logit_softcap > 0) {
      apply([&](float x) { return capped(x, model.logit_softcap); });
    }
    return;
  }
  if (product.function == Function::silu) {
    apply([](float x) { return x * device::logistic_at(x).below; });
  } else if (product.function == Function::gelu_tanh) {
    apply([](float x) { return x * device::nearly_normal_at(x).below; });
  } else if (product.function == Function::gelu) {
    apply([](float x) { return x * device::normal_at(x).below; });
  } else {
    apply([](float x) { return x < 0 ? 0 : x; });
  }
#pragma unroll
  for (int at = 0; at < Count; ++at) {
    sums[at] *= product.is_gated ? ups[at] : 1;
  }
}

}  // namespace opforge::decoder
