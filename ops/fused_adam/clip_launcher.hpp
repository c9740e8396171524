#pragma once

#include "opforge/gradient_clipper.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

/// See opforge::GradientClipper.
class ClipLauncher {
 public:
  explicit ClipLauncher(Session& session);

  void measure(std::span<const Gradient> tensors, const ClipOptions& options) const;

 private:
  std::array<std::shared_ptr<LazyKernel>, compute_dtypes.size()> sum_squares_;
  std::shared_ptr<LazyKernel> finish_;
};

}  // namespace opforge::internal
