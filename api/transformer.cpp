#include "opforge/transformer.hpp"

#include "ops/transformer/launcher.hpp"
#include "ops/transformer/memory.hpp"

namespace opforge {

TransformerLayer::TransformerLayer(const Builder& builder)
    : launcher_(std::make_shared<const internal::LayerLauncher>(*builder.session_)) {}

std::size_t TransformerLayer::saved_bytes(const LayerShape& shape) {
  return internal::LayerMemory::for_forward(shape, {}).saved_bytes;
}

std::size_t TransformerLayer::forward_workspace_bytes(const LayerShape& shape) {
  return internal::LayerMemory::for_forward(shape, {}).workspace_bytes;
}

std::size_t TransformerLayer::backward_workspace_bytes(const LayerShape& shape,
                                                       bool may_overwrite_saved) {
  return internal::LayerMemory::for_backward(shape, {}, may_overwrite_saved).workspace_bytes;
}

void TransformerLayer::forward(const LayerShape& shape, const LayerTensors& tensors, void* output,
                               const LayerOptions& options) const {
  launcher_->forward(shape, tensors, output, options);
}

void TransformerLayer::backward(const LayerShape& shape, const LayerTensors& tensors,
                                const LayerGradients& gradients,
                                const LayerOptions& options) const {
  launcher_->backward(shape, tensors, gradients, options);
}

}  // namespace opforge
