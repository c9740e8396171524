#pragma once

#include "opforge/transformer.hpp"
#include "ops/call/size.hpp"
#include "ops/transformer/arguments.hpp"

namespace opforge::internal {

/// Where a call's matrices lie, in `saved` and in the workspace. With null for those, it gives
/// their sizes.
struct LayerMemory {
  static LayerMemory for_forward(const LayerShape& shape, const LayerTensors& tensors);
  static LayerMemory for_backward(const LayerShape& shape, const LayerTensors& tensors,
                                  bool may_overwrite_saved);
  /// With that batch and length, which may be symbols, in place of the shape's.
  static Size saved_bytes_for(const LayerShape& shape, Size batch, Size length);

  std::byte* qkv = nullptr;
  std::byte* context = nullptr;
  /// The residual sums. The second is kept only if a norm follows it.
  std::byte* first_sum = nullptr;
  std::byte* second_sum = nullptr;
  /// The norms' outputs that the branches take. If they are recomputed, they lie in `narrow`.
  std::byte* before_attention = nullptr;
  std::byte* before_feed_forward = nullptr;
  std::byte* before_gelu = nullptr;
  /// If it is recomputed, it lies in `wide`.
  std::byte* after_gelu = nullptr;
  /// Of the norms that DeepSpeed calls `attn_n` and `norm`.
  transformer::Moments* middle_moments = nullptr;
  transformer::Moments* outer_moments = nullptr;
  float* attention_saved = nullptr;

  void* gemm_workspace = nullptr;
  /// As wide as the input.
  std::byte* narrow = nullptr;
  /// As wide as GELU's input; in the backward pass, as four of the layer's too.
  std::byte* wide = nullptr;
  float* attention_workspace = nullptr;
  /// Partial sums, of the kernels up to GELU's backward pass and of those after it.
  float* early_partials = nullptr;
  float* late_partials = nullptr;

  std::size_t saved_bytes = 0;
  std::size_t workspace_bytes = 0;
};

AttentionShape attention_shape(const LayerShape& shape);

}  // namespace opforge::internal
