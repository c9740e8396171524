#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class CrossEntropyLauncher;
}

/// A mean is over the tokens that are not ignored. With `none`, each token has its own loss.
enum class Reduction : std::uint8_t { mean, sum, none };

struct CrossEntropySettings {
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t vocabulary = 0;
  DType dtype = DType::bf16;
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_index = -100;
  /// From 0 to 1.
  double label_smoothing = 0;
  /// Unless it is 0, a logit z becomes softcap * tanh(z / softcap).
  double softcap = 0;
  /// A token's loss gains this much of the square of its log-sum-exp.
  double z_loss = 0;
  /// The tokens whose logits exist at once. It is rounded up to a multiple of 8. With 0 it is
  /// 4,096, but at least an eighth of the tokens and at most half.
  std::int64_t chunk = 0;
  Stream stream = nullptr;
  int device = infer_device;
};

/// All memory is contiguous and on the GPU. The matrices are aligned to 16 bytes.
struct CrossEntropyTensors {
  /// [tokens, hidden] and [vocabulary, hidden].
  const void* input = nullptr;
  const void* weight = nullptr;
  /// [tokens]. One that is neither ignored nor in the vocabulary gives NaN.
  const std::int64_t* labels = nullptr;
  /// Optional, for a mean: one number to divide by, in place of the number of tokens.
  const float* divisor = nullptr;
  /// One number, or [tokens] with no reduction.
  float* loss = nullptr;
  /// The loss's gradient, which has its shape. Null stands for ones.
  const float* of_loss = nullptr;
  /// Each is written unless it is null.
  void* of_input = nullptr;
  void* of_weight = nullptr;
  /// `workspace_bytes`, aligned to 256 bytes.
  void* workspace = nullptr;
};

/// A language model's output projection with its cross-entropy loss, and their gradients. It works
/// in chunks of tokens, and needs cuBLASLt. Threads may share it, and its results repeat bit for
/// bit.
class OPFORGE_API LinearCrossEntropy {
 public:
  explicit LinearCrossEntropy(const Builder& builder = Builder());

  static std::size_t workspace_bytes(const CrossEntropySettings& settings);

  /// Queues both passes and returns. If an argument is wrong, it throws before it queues any work.
  void run(const CrossEntropySettings& settings, const CrossEntropyTensors& tensors) const;

 private:
  std::shared_ptr<const internal::CrossEntropyLauncher> launcher_;
};

}  // namespace opforge
