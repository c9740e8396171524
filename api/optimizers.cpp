#include "opforge/cpu_optimizers.hpp"
#include "opforge/fused_adam.hpp"
#include "opforge/fused_lamb.hpp"
#include "opforge/gradient_clipper.hpp"
#include "ops/cpu_optimizers/launcher.hpp"
#include "ops/fused_adam/clip_launcher.hpp"
#include "ops/fused_adam/launcher.hpp"
#include "ops/fused_lamb/launcher.hpp"
#include "ops/fused_lion/launcher.hpp"

namespace opforge {

FusedAdam::FusedAdam(const Builder& builder)
    : launcher_(std::make_shared<const internal::AdamLauncher>(*builder.session_)) {}

void FusedAdam::step(std::span<const AdamTensor> tensors, const AdamOptions& options) const {
  launcher_->step(tensors, options);
}

GradientClipper::GradientClipper(const Builder& builder)
    : launcher_(std::make_shared<const internal::ClipLauncher>(*builder.session_)) {}

void GradientClipper::measure(std::span<const Gradient> tensors, const ClipOptions& options) const {
  launcher_->measure(tensors, options);
}

FusedLamb::FusedLamb(const Builder& builder)
    : launcher_(std::make_shared<const internal::LambLauncher>(*builder.session_)) {}

std::size_t FusedLamb::workspace_floats(std::span<const LambTensor> tensors) {
  return internal::LambLauncher::workspace_floats(tensors);
}

void FusedLamb::step(std::span<const LambTensor> tensors, const LambOptions& options) const {
  launcher_->step(tensors, options);
}

FusedLion::FusedLion(const Builder& builder)
    : launcher_(std::make_shared<const internal::LionLauncher>(*builder.session_)) {}

void FusedLion::step(std::span<const LionTensor> tensors, const LionOptions& options) const {
  launcher_->step(tensors, options);
}

void cpu_lion_step(std::span<const LionTensor> tensors, const LionOptions& options) {
  internal::run_cpu_lion(tensors, options);
}

void cpu_adam_step(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  run_cpu_adam(internal::SweepRule::adam, tensors, options);
}

void cpu_adam_rollback(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  run_cpu_adam(internal::SweepRule::adam_rollback, tensors, options);
}

void cpu_adagrad_step(std::span<const AdagradTensor> tensors, const AdagradOptions& options) {
  internal::run_cpu_adagrad(tensors, options);
}

}  // namespace opforge
