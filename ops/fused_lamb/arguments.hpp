#pragma once

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::lamb {

/// Elements for each thread in a tile: one vector of state.
constexpr int width = device::vector_bytes / sizeof(float);
constexpr int ratio_threads = 1024;

struct Tensor {
  void* param;
  const void* grad;
  float* exp_avg;
  float* exp_avg_sq;
  /// Unless null, it gets the new parameter in the gradient's type.
  void* param_copy;
  float* ratio;
  device::Extent extent;
  /// The learning rate with both bias corrections.
  float step_size;
};

struct Hyperparameters {
  device::Moment first;
  device::Moment second;
  /// One of the two is 0.
  float epsilon_inside_root;
  float epsilon_outside_root;
  float weight_decay;
  float min_ratio;
  float max_ratio;
  float grad_scale;
  const float* device_grad_scale;
};

/// One tile's share of a tensor's two squared norms.
struct Squares {
  float param;
  float update;
};

/// All three kernels take the same arguments.
struct Arguments {
  Hyperparameters hyper;
  /// One for each of the table's tiles.
  Squares* squares;
  /// Unless null, it gets each tensor's sums, at the place that its ratio has among the `ratios`.
  Squares* totals;
  const float* ratios;
  device::TensorTable<Tensor, 58> table;
};
static_assert(sizeof(Arguments) <= device::parameter_bytes);

}  // namespace opforge::lamb
