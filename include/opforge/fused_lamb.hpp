#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class LambLauncher;
}

struct LambTensor {
  void* param = nullptr;
  const void* grad = nullptr;
  float* exp_avg = nullptr;
  float* exp_avg_sq = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;
  /// Which of this tensor's updates this is, from 1.
  std::int64_t step = 0;
  /// If it is not `dtype`: a 16-bit gradient of an fp32 parameter.
  std::optional<DType> grad_dtype{};
  /// Unless null, it gets the new parameter, in the gradient's dtype. It may be `grad` itself.
  void* param_copy = nullptr;
};

struct LambOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool epsilon_inside_root = false;
  bool bias_correction = true;
  /// The bounds of the trust ratio.
  double min_ratio = 0.01;
  double max_ratio = 10;
  /// Each gradient is divided by both. The second is in device memory, and may be null.
  double grad_scale = 1;
  const float* device_grad_scale = nullptr;

  /// Device memory, which need not be initialised. After the step, its first floats are the
  /// tensors' trust ratios.
  std::span<float> workspace{};
  Stream stream = nullptr;
  int device = infer_device;

  /// For shards of larger tensors, a step is two calls. The first has `squared_norms`: device
  /// memory for two floats a tensor. It advances the state, and leaves the squared norms of each
  /// parameter and of its update there. Sum those over the shards, and write the ratios to the
  /// start of the workspace. The second call `has_ratios`, and moves the parameters.
  float* squared_norms = nullptr;
  bool has_ratios = false;
};

/// LAMB on the GPU, over many tensors at once. The result repeats bit for bit. It holds no
/// optimizer state, so threads may share it.
class OPFORGE_API FusedLamb {
 public:
  explicit FusedLamb(const Builder& builder = Builder());

  /// How large a workspace a step over these tensors needs: about one float for 500 elements.
  [[nodiscard]] static std::size_t workspace_floats(std::span<const LambTensor> tensors);

  /// Queues one update of every tensor on `options.stream` and returns. If anything is wrong with
  /// the arguments, it throws before it queues any.
  void step(std::span<const LambTensor> tensors, const LambOptions& options) const;

 private:
  std::shared_ptr<const internal::LambLauncher> launcher_;
};

}  // namespace opforge
