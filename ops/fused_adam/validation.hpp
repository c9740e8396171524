#pragma once

#include <span>

#include "opforge/adam.hpp"

namespace opforge::internal {

/// Throws `invalid_argument`, naming the argument, for whatever can be told wrong without a GPU.
void validate_adam(std::span<const AdamTensor> tensors, const AdamOptions& options);

/// The device that the update is for. Throws if its pointers are not all within that device's
/// reach.
int device_of_adam(std::span<const AdamTensor> tensors, const AdamOptions& options);

}  // namespace opforge::internal
