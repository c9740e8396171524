#include "opforge/attention.hpp"

#include "ops/attention/launcher.hpp"
#include "ops/sparse_attn/block_launcher.hpp"

namespace opforge {

Layout::Layout(std::span<const std::uint8_t> blocks, int heads, int rows, int columns,
               int block_size)
    : layout_(std::make_shared<internal::BlockLayout>(blocks, heads, rows, columns, block_size)) {}

Attention::Attention(const Builder& builder) {
  const auto module =
      builder.session_->module(builder.session_->catalog().open_builtin("sparse_attn"));
  launcher_ = std::make_shared<const internal::AttentionLauncher>(*module);
  blocks_ = std::make_shared<const internal::BlockLauncher>(*module);
}

std::size_t Attention::saved_floats(const AttentionShape& shape) {
  return internal::AttentionLauncher::saved_floats(shape);
}

std::size_t Attention::workspace_floats(const AttentionShape& shape) {
  return internal::AttentionLauncher::workspace_floats(shape);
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

void detail::BlockOps::multiply(const Attention& op, const Layout& layout, DType dtype,
                                const BlockProduct& product, int device, Stream stream) {
  op.blocks_->multiply(internal::BlockLayout::of(layout), dtype, product, device, stream);
}

void detail::BlockOps::softmax(const Attention& op, const Layout& layout, DType dtype,
                               const BlockSoftmax& softmax, int device, Stream stream) {
  op.blocks_->softmax(internal::BlockLayout::of(layout), dtype, softmax, device, stream);
}

}  // namespace opforge
