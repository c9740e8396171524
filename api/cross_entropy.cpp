#include "opforge/cross_entropy.hpp"

#include "ops/cross_entropy/launcher.hpp"

namespace opforge {

LinearCrossEntropy::LinearCrossEntropy(const Builder& builder)
    : launcher_(std::make_shared<const internal::CrossEntropyLauncher>(*builder.session_)) {}

std::size_t LinearCrossEntropy::workspace_bytes(const CrossEntropySettings& settings) {
  return internal::CrossEntropyLauncher::workspace_bytes(settings);
}

void LinearCrossEntropy::run(const CrossEntropySettings& settings,
                             const CrossEntropyTensors& tensors) const {
  launcher_->run(settings, tensors);
}

}  // namespace opforge
