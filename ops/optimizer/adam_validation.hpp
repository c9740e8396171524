#pragma once

#include <span>

#include "opforge/adam.hpp"
#include "ops/host/checks.hpp"

namespace opforge::internal {

inline DType state_dtype_of(const AdamTensor& tensor) {
  return tensor.fp32_state ? DType::fp32 : tensor.dtype;
}

inline bool has_lean_state(const AdamTensor& tensor) {
  return tensor.exp_avg_scale != nullptr || tensor.exp_avg_sq_scale != nullptr;
}

/// Refuses whatever can be told wrong without a GPU.
void validate_adam(const Checks& checks, std::span<const AdamTensor> tensors,
                   const AdamOptions& options);

/// The device that the update is for. Throws if its pointers are not all within that device's
/// reach.
int device_of_adam(const Checks& checks, std::span<const AdamTensor> tensors,
                   const AdamOptions& options);

}  // namespace opforge::internal
