#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class NormLauncher;
}

/// LayerNorm subtracts each row's mean, and may have a bias. RMSNorm does neither.
enum class NormKind : std::uint8_t { rms, layer };

/// A backward pass needs the same one as its forward pass.
struct NormSettings {
  NormKind kind = NormKind::rms;
  std::int64_t rows = 0;
  /// From 1 to 2^22. Multiples of 8 up to 16,384 are the fastest.
  std::int64_t width = 0;
  DType dtype = DType::bf16;
  /// Whether the weight, the bias and their gradients are fp32, whatever `dtype` is.
  bool fp32_weights = false;
  double epsilon = 1e-6;
  /// It is added to the weight. Gemma's is 1.
  double weight_offset = 0;
  Stream stream = nullptr;
  int device = infer_device;
};

/// All memory is contiguous and aligned to 16 bytes, and what is written overlaps nothing.
struct NormTensors {
  /// [rows, width], as are `residual`, `output` and `sum`.
  const void* input = nullptr;
  /// Optional. The norm is then that of input + residual, which is also written to `sum`.
  const void* residual = nullptr;
  /// [width]. Both are optional.
  const void* weight = nullptr;
  const void* bias = nullptr;
  void* output = nullptr;
  void* sum = nullptr;
  /// [rows, 2], for the backward pass. Optional.
  float* saved = nullptr;
};

struct NormGradients {
  /// From the forward pass: its `sum` or else its input, its weight, and what it saved.
  const void* normalized = nullptr;
  const void* weight = nullptr;
  const float* saved = nullptr;
  /// They are read. The second is optional.
  const void* of_output = nullptr;
  const void* of_sum = nullptr;
  /// They are written. The first is the residual's gradient too, and the others are optional.
  void* of_input = nullptr;
  void* of_weight = nullptr;
  void* of_bias = nullptr;
  /// `workspace_bytes`, if the weight's or the bias's gradient is wanted.
  void* workspace = nullptr;
};

/// RMSNorm and LayerNorm over rows. Threads may share it, and its results repeat bit for bit.
///
/// Each call queues its work and returns. If an argument is wrong, it throws before it queues any.
class OPFORGE_API Norm {
 public:
  explicit Norm(const Builder& builder = Builder());

  static std::size_t workspace_bytes(const NormSettings& settings);

  void forward(const NormSettings& settings, const NormTensors& tensors) const;
  void backward(const NormSettings& settings, const NormGradients& gradients) const;

 private:
  std::shared_ptr<const internal::NormLauncher> launcher_;
};

}  // namespace opforge
