#pragma once

#include "opforge/attention.hpp"

namespace opforge::internal {

void check_shape(const AttentionShape& shape);

/// Throws for whatever is wrong with a call, and else returns its device. `gradients` is null for a
/// forward pass.
int check_call(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionGradients* gradients, const AttentionOptions& options);

}  // namespace opforge::internal
