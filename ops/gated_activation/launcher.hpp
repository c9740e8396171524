#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/gated_activation.hpp"
#include "ops/host/typed_kernel.hpp"

namespace opforge::internal {

/// See opforge::GatedActivation.
class GatedLauncher {
 public:
  explicit GatedLauncher(Session& session)
      : GatedLauncher(*session.module(session.catalog().open_builtin("gated_activation"))) {}

  void forward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
               void* output) const;
  void backward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                const void* of_output, const GateAndUp<void*>& gradients, void* output) const;

 private:
  explicit GatedLauncher(Module& module)
      : forward_(module, "forward"), backward_(module, "backward") {}

  RowKernel forward_;
  RowKernel backward_;
};

void check_gated_activation(Session& session, int device);

}  // namespace opforge::internal
