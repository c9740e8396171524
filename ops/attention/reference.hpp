#pragma once

#include <array>
#include <functional>
#include <vector>

#include "ops/host/self_check.hpp"

namespace opforge::internal {

/// Attention for one head in float64. It takes q, k, v and the gradient of out, each as [length,
/// head size], and gives out and the gradients of q, k and v, as they may be in `dtype`.
std::array<std::vector<Expected>, 4> reference_attention(
    const std::array<std::vector<double>, 4>& inputs, int length, int head_size, DType dtype,
    const std::function<bool(int query, int key)>& attends);

}  // namespace opforge::internal
