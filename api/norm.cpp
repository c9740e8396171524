#include "opforge/norm.hpp"

#include "ops/norm/launcher.hpp"

namespace opforge {

Norm::Norm(const Builder& builder)
    : launcher_(std::make_shared<const internal::NormLauncher>(*builder.session_)) {}

std::size_t Norm::workspace_bytes(const NormSettings& settings) {
  return internal::NormLauncher::workspace_bytes(settings);
}

void Norm::forward(const NormSettings& settings, const NormTensors& tensors) const {
  launcher_->forward(settings, tensors);
}

void Norm::backward(const NormSettings& settings, const NormGradients& gradients) const {
  launcher_->backward(settings, gradients);
}

}  // namespace opforge
