#pragma once

#include <functional>
#include <optional>

#include "opforge/lion.hpp"
#include "ops/host/checks.hpp"

// What Lion on the GPU and on the CPU share.

namespace opforge::internal {

std::array<TensorArray, 3> arrays_of(const LionTensor& tensor);

/// Refuses whatever can be told wrong without a GPU.
void validate_lion(const Checks& checks, std::span<const LionTensor> tensors,
                   const LionOptions& options);

/// Throws `wrong_result` unless the step agrees with float64, on the device or else on the host.
void check_lion(const std::function<void(std::span<const LionTensor>, const LionOptions&)>& step,
                std::optional<int> device);

}  // namespace opforge::internal
