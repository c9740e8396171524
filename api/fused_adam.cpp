#include "opforge/fused_adam.hpp"

#include "ops/fused_adam/launcher.hpp"

namespace opforge {

FusedAdam::FusedAdam(const Builder& builder)
    : launcher_(std::make_shared<const internal::AdamLauncher>(*builder.session_)) {}

void FusedAdam::step(std::span<const AdamTensor> tensors, const AdamOptions& options) const {
  launcher_->step(tensors, options);
}

}  // namespace opforge
