#include "opforge/gated_activation.hpp"

#include "ops/gated_activation/launcher.hpp"

namespace opforge {

GatedActivation::GatedActivation(const Builder& builder)
    : launcher_(std::make_shared<const internal::GatedLauncher>(*builder.session_)) {}

void GatedActivation::forward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                              void* output) const {
  launcher_->forward(settings, inputs, output);
}

void GatedActivation::backward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                               const void* of_output, const GateAndUp<void*>& gradients,
                               void* output) const {
  launcher_->backward(settings, inputs, of_output, gradients, output);
}

}  // namespace opforge
