#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "opforge/attention.hpp"

namespace opforge {

namespace internal {
class LayerLauncher;
}

/// What the sizes of a layer's memory depend on.
struct LayerShape {
  std::int64_t batch = 1;
  std::int64_t length = 0;
  /// Up to 16,384. A head's share of it is a multiple of 8, and slow past 256.
  std::int64_t hidden = 0;
  std::int64_t heads = 1;
  /// A multiple of 8.
  std::int64_t intermediate = 0;
  DType dtype = DType::fp16;
  /// Whether each norm comes before its branch, or after the residual sum.
  bool pre_layer_norm = true;
  /// Each saves memory: the backward pass works those outputs out again.
  bool recompute_norms = false;
  bool recompute_gelu = false;
};

/// The parameters, or their gradients, under DeepSpeed's names. A matrix is [outputs, inputs].
template <typename Pointer>
struct LayerWeights {
  /// The rows of Q, of K and of V.
  Pointer attn_qkvw = nullptr;
  Pointer attn_qkvb = nullptr;
  Pointer attn_ow = nullptr;
  Pointer attn_ob = nullptr;
  /// The norm between attention and the feed-forward branch.
  Pointer attn_nw = nullptr;
  Pointer attn_nb = nullptr;
  Pointer inter_w = nullptr;
  Pointer inter_b = nullptr;
  Pointer output_w = nullptr;
  Pointer output_b = nullptr;
  /// The norm that comes first, or else last.
  Pointer norm_w = nullptr;
  Pointer norm_b = nullptr;
};

/// A backward pass needs the same ones as its forward pass.
struct LayerOptions {
  /// Its seed, its stream and its device are the whole layer's.
  AttentionOptions attention{};
  /// Of each branch's output, below 1.
  double hidden_dropout = 0;
  double epsilon = 1e-12;
  /// With erf, in place of the approximation with tanh.
  bool exact_gelu = false;
  /// Whether `hidden_dropout` spares the attention's branch, as in DistilBERT.
  bool keep_attention_output = false;
};

/// All memory is contiguous, aligned to 16 bytes, and of the shape's dtype.
struct LayerTensors {
  /// [batch, length, hidden], as are the output and their gradients.
  const void* input = nullptr;
  LayerWeights<const void*> weights{};
  /// `saved_bytes` that the forward pass writes for the backward pass.
  void* saved = nullptr;
  /// For one call, and aligned to 256 bytes.
  void* workspace = nullptr;
};

struct LayerGradients {
  /// It is read, and the others are written. None may overlap another.
  const void* output = nullptr;
  void* input = nullptr;
  LayerWeights<void*> weights{};
  /// If no other backward pass will read `saved`, it can stand in for most of the workspace.
  bool may_overwrite_saved = false;
};

/// A transformer's encoder layer, for training. It needs cuBLASLt. Threads may share it, and both
/// passes give the same bits on every run with the same seed.
///
/// Each call queues its work and returns. If an argument is wrong, it throws before it queues any.
class OPFORGE_API TransformerLayer {
 public:
  explicit TransformerLayer(const Builder& builder = Builder());

  static std::size_t saved_bytes(const LayerShape& shape);
  static std::size_t forward_workspace_bytes(const LayerShape& shape);
  static std::size_t backward_workspace_bytes(const LayerShape& shape, bool may_overwrite_saved);

  void forward(const LayerShape& shape, const LayerTensors& tensors, void* output,
               const LayerOptions& options = {}) const;
  void backward(const LayerShape& shape, const LayerTensors& tensors,
                const LayerGradients& gradients, const LayerOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::LayerLauncher> launcher_;
};

}  // namespace opforge
