#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class LionLauncher;
}

/// Three arrays of `count` elements of `dtype`. No array that is written may overlap another.
struct LionTensor {
  void* param = nullptr;
  const void* grad = nullptr;
  void* exp_avg = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;
  /// `exp_avg` is fp32, whatever `dtype` is.
  bool fp32_state = false;
};

struct LionOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double weight_decay = 0;
  Stream stream = nullptr;
  int device = infer_device;
};

/// Lion on the GPU, over many tensors at once. It holds no optimizer state, so threads may share
/// it.
class OPFORGE_API FusedLion {
 public:
  explicit FusedLion(const Builder& builder = Builder());

  /// Queues one update of every tensor on `options.stream` and returns. If anything is wrong with
  /// the arguments, it throws before it queues any.
  void step(std::span<const LionTensor> tensors, const LionOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::LionLauncher> launcher_;
};

}  // namespace opforge
