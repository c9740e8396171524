#include "opforge/attention.hpp"

#include "ops/attention/block_layout.hpp"
#include "ops/attention/launcher.hpp"

namespace opforge {

Layout::Layout(std::span<const std::uint8_t> blocks, int heads, int rows, int columns,
               int block_size)
    : layout_(std::make_shared<internal::BlockLayout>(blocks, heads, rows, columns, block_size)) {}

Attention::Attention(const Builder& builder)
    : launcher_(std::make_shared<const internal::AttentionLauncher>(*builder.session_)) {}

std::size_t Attention::saved_floats(const AttentionShape& shape) {
  return internal::AttentionLauncher::buffers(shape).saved;
}

std::size_t Attention::workspace_floats(const AttentionShape& shape) {
  return internal::AttentionLauncher::buffers(shape).workspace;
}

void Attention::forward(const AttentionShape& shape, const AttentionTensors& tensors,
                        const AttentionOptions& options) const {
  launcher_->forward(shape, tensors, options);
}

void Attention::backward(const AttentionShape& shape, const AttentionTensors& tensors,
                         const AttentionGradients& gradients,
                         const AttentionOptions& options) const {
  launcher_->backward(shape, tensors, gradients, options);
}

AttentionBuffers Attention::buffers(const AttentionShape& shape, const AttentionOptions& options,
                                    const AttentionFeatures& features) {
  return internal::AttentionLauncher::buffers(shape, options, &features);
}

void Attention::forward(const AttentionShape& shape, const AttentionTensors& tensors,
                        const AttentionOptions& options, const AttentionFeatures& features) const {
  launcher_->forward(shape, tensors, options, &features);
}

void Attention::backward(const AttentionShape& shape, const AttentionTensors& tensors,
                         const AttentionGradients& gradients, const AttentionOptions& options,
                         const AttentionFeatures& features) const {
  launcher_->backward(shape, tensors, gradients, options, &features);
}

void Attention::append(const AttentionShape& shape, const AttentionTensors& tensors,
                       const NewTokens& tokens, const AttentionOptions& options,
                       const AttentionFeatures& features) const {
  launcher_->append(shape, tensors, tokens, options, features);
}

}  // namespace opforge
