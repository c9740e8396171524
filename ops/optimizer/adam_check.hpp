#pragma once

#include <functional>
#include <optional>
#include <span>

#include "opforge/adam.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

using AdamStep = std::function<void(std::span<const AdamTensor>, const AdamOptions&)>;

/// Checks an Adam in every layout and both modes against float64: on a GPU, or else on the host.
void check_adam(const AdamStep& step, std::optional<int> device);

}  // namespace opforge::internal
