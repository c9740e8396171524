#pragma once

// Shared by the launcher and the kernels, so it includes nothing. Tables travel by value as kernel
// parameters: a launch then needs no device memory and no copy, and a CUDA graph owns its tables.

// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace opforge::adam {

/// What every target and every NVRTC allows a kernel's parameters.
constexpr int parameter_bytes = 4096;

constexpr int block_threads = 256;
/// A block updates one tile: this much of each of a tensor's four arrays.
constexpr int tile_bytes = 16 * block_threads;

/// Tiles start on the parameter's cache lines, whatever its offset in a flat buffer: a tensor's
/// first tile is short by the part of a line that lies before it.
constexpr int line_bytes = 128;

struct Tensor {
  void* param;
  const void* grad;
  void* exp_avg;
  void* exp_avg_sq;
  long long count;
  /// Used in place of `step` unless null.
  const long long* device_step;
  float step;
  /// How many elements the first tile is short by.
  int lead;
};

struct Moment {
  float beta;
  // These two are worked out in double: rounding beta to fp32 first would cost 0.999 four digits.
  float one_minus_beta;
  /// Minus infinity with no bias correction, which makes the correction 1.
  float log_beta;
};

struct Hyperparameters {
  Moment first;
  Moment second;
  float learning_rate;
  float epsilon;
  /// One of the two is 0: plain Adam adds decay to the gradient, and AdamW to the update.
  float gradient_decay;
  float update_decay;
  const float* device_learning_rate;
  const float* device_grad_scale;
  const float* device_skip;
};

struct UpdateArguments {
  static constexpr int capacity = 64;

  Hyperparameters hyper;
  /// The block that takes each tensor's first tile, ascending. Unused slots hold the largest value.
  unsigned first_block[capacity];
  Tensor tensors[capacity];
};
static_assert(sizeof(UpdateArguments) <= parameter_bytes);

struct AdvanceArguments {
  static constexpr int capacity = 510;

  const float* device_skip;
  /// No counter is here twice.
  long long* counters[capacity];
};
static_assert(sizeof(AdvanceArguments) <= parameter_bytes);

}  // namespace opforge::adam
// NOLINTEND(modernize-avoid-c-arrays)
