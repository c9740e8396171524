#pragma once

#include "opforge/lion.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

/// See opforge::FusedLion.
class LionLauncher {
 public:
  explicit LionLauncher(Session& session)
      : update_(kernels_for(session, session.catalog().open_builtin("fused_lion"), "update",
                            adam_layouts)) {}

  void step(std::span<const LionTensor> tensors, const LionOptions& options) const;

 private:
  std::array<std::shared_ptr<LazyKernel>, adam_layouts.size()> update_;
};

}  // namespace opforge::internal
