#pragma once

#include <cstdint>

#include "opforge/dtype.hpp"
#include "opforge/launch.hpp"

namespace opforge {

/// One parameter with its gradient and state: four arrays of `count` elements of `dtype`. They may
/// start at any element of a larger buffer. No array that is written may overlap another.
struct AdamTensor {
  void* param = nullptr;
  const void* grad = nullptr;
  void* exp_avg = nullptr;
  void* exp_avg_sq = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;

  /// Which of this tensor's updates this is, from 1. Set this or `device_step`.
  std::int64_t step = 0;
  /// A counter in device memory of the updates made so far, which each update first advances. A
  /// CUDA graph needs this form, so that each replay corrects its own bias. Tensors may share one.
  std::int64_t* device_step = nullptr;

  /// `exp_avg` and `exp_avg_sq` are fp32, whatever `dtype` is.
  bool fp32_state = false;
  /// For a 16-bit parameter with `fp32_state`: its weights in fp32. They are what gets updated, and
  /// `param` is set to them, rounded.
  float* master = nullptr;

  // The rest is for the GPU alone.

  /// For bf16 with bf16 state: what is stored is rounded up or down at random, with no bias.
  bool stochastic_rounding = false;
  /// With these, `exp_avg` and `exp_avg_sq` have 8 bits, and each 32 elements share a scale in
  /// bf16. All start as zeros. docs/optimizers.md has the format.
  void* exp_avg_scale = nullptr;
  void* exp_avg_sq_scale = nullptr;
  /// For a 16-bit parameter with 8-bit state: what its rounding has left out.
  std::int8_t* compensation = nullptr;
  /// Both kinds of state draw random bits from the step, and from this plus an element's index.
  std::uint32_t random_offset = 0;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  /// AdamW shrinks the parameter. Plain Adam adds `weight_decay * param` to the gradient.
  bool adamw = true;
  bool bias_correction = true;

  // Values in device memory, read when the update runs: a graph's replay sees them as they are
  // then.
  /// Used in place of `learning_rate`.
  const float* device_learning_rate = nullptr;
  /// Each gradient is divided by it.
  const float* device_grad_scale = nullptr;
  /// Unless it is 0, nothing changes, not even a `device_step`.
  const float* device_skip = nullptr;

  Stream stream = nullptr;
  /// A device's ordinal. Naming one skips the check that each pointer is to its memory.
  int device = infer_device;
};

}  // namespace opforge
