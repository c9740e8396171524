#pragma once

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::lion {

struct Tensor {
  void* param;
  const void* grad;
  void* exp_avg;
  device::Extent extent;
};

/// A block updates one tile, which is one vector of state for each thread.
struct Arguments {
  device::Moment blend;
  device::Moment momentum;
  float learning_rate;
  /// The learning rate times the decay.
  float shrink;
  device::TensorTable<Tensor, 108> table;
};
static_assert(sizeof(Arguments) <= device::parameter_bytes);

}  // namespace opforge::lion
