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
  std::array<std::shared_ptr<LazyKernel>, adam_layouts.size()> update_;
  std::shared_ptr<LazyKernel> advance_;
};

void check_fused_adam(Session& session, int device);

}  // namespace opforge::internal
