#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class ClipLauncher;
}

struct Gradient {
  const void* data = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;
};

struct ClipOptions {
  double max_norm = 1;
  /// Device memory for `GradientClipper::workspace_floats` floats. It need not be initialised.
  float* workspace = nullptr;
  /// A value in device memory that the gradients are multiplied by, as in loss scaling.
  const float* device_grad_scale = nullptr;
  Stream stream = nullptr;
  int device = infer_device;
};

/// Clipping by global norm, as part of `fused_adam`. It reads each gradient once and writes none:
/// it works out a divisor, which an optimizer's step then applies. The result repeats bit for bit.
class OPFORGE_API GradientClipper {
 public:
  static constexpr std::size_t workspace_floats = 1026;

  explicit GradientClipper(const Builder& builder = Builder());

  /// Queues the work, after which `workspace[0]` is the L2 norm of all the unscaled gradients, and
  /// `workspace[1]` is the divisor that unscales and clips them. Pass `workspace + 1` to the step
  /// as its `device_grad_scale`.
  void measure(std::span<const Gradient> tensors, const ClipOptions& options) const;

 private:
  std::shared_ptr<const internal::ClipLauncher> launcher_;
};

}  // namespace opforge
