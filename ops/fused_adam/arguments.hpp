#pragma once

#include "ops/optimizer/table_arguments.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace opforge::adam {

struct Tensor {
  void* param;
  const void* grad;
  void* exp_avg;
  void* exp_avg_sq;
  /// Unless null, the fp32 weights that `param` is a rounded copy of.
  float* master;
  /// Used in place of `step` unless null.
  const long long* device_step;
  device::Extent extent;
  float step;
  unsigned random_offset;
};

/// So many elements of 8-bit state share a scale.
inline constexpr int scaled_together = 32;

/// Its extent has no lead, since the scales count from its start.
struct LeanTensor : Tensor {
  /// Each is bf16.
  unsigned short* exp_avg_scale;
  unsigned short* exp_avg_sq_scale;
  signed char* compensation;
};

struct Hyperparameters {
  device::Moment first;
  device::Moment second;
  float learning_rate;
  float epsilon;
  /// One of the two is 0: plain Adam adds decay to the gradient, and AdamW to the update.
  float gradient_decay;
  float update_decay;
  const float* device_learning_rate;
  const float* device_grad_scale;
  const float* device_skip;
};

/// A block updates one tile, which is one vector of state for each thread.
struct UpdateArguments {
  Hyperparameters hyper;
  device::TensorTable<Tensor, 58> table;
};
static_assert(sizeof(UpdateArguments) <= device::parameter_bytes);

struct LeanArguments {
  /// Of 8 elements, for each thread.
  static constexpr int rounds = 4;

  Hyperparameters hyper;
  device::TensorTable<LeanTensor, 42> table;
};
static_assert(sizeof(LeanArguments) <= device::parameter_bytes);

struct AdvanceArguments {
  static constexpr int capacity = 510;

  const float* device_skip;
  /// No counter is here twice.
  long long* counters[capacity];
};
static_assert(sizeof(AdvanceArguments) <= device::parameter_bytes);

/// The global norm is summed by a fixed grid, in which each block adds to a sum of its own, launch
/// after launch. So the result repeats, with no atomics and a workspace of fixed size.
struct NormWorkspace {
  static constexpr int blocks = 1024;

  float norm;
  float divisor;
  float sums[blocks];
};

struct Gradient {
  const void* data;
  device::Extent extent;
};

struct SquaresArguments {
  /// The vectors that each thread has in flight: a kernel that only reads needs several.
  static constexpr int depth = 4;

  NormWorkspace* workspace;
  bool is_first;
  device::TensorTable<Gradient, 128> table;
};
static_assert(sizeof(SquaresArguments) <= device::parameter_bytes);

struct NormArguments {
  NormWorkspace* workspace;
  /// False if no launch has set the sums.
  bool has_sums;
  float max_norm;
  const float* device_grad_scale;
};

}  // namespace opforge::adam
// NOLINTEND(modernize-avoid-c-arrays)
