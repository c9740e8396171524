#pragma once

#include <array>
#include <memory>
#include <span>

#include "opforge/adam.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

/// See opforge::FusedAdam.
class AdamLauncher {
 public:
  explicit AdamLauncher(Session& session);

  void step(std::span<const AdamTensor> tensors, const AdamOptions& options) const;

 private:
  /// One for each layout, one that rounds at random, and one with 8-bit state for each dtype.
  std::array<std::shared_ptr<LazyKernel>, adam_layouts.size() + 1 + compute_dtypes.size()> update_;
  std::shared_ptr<LazyKernel> advance_;
};

void check_fused_adam(Session& session, int device);

}  // namespace opforge::internal
