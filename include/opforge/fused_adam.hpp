#pragma once

#include <memory>
#include <span>

#include "opforge/adam.hpp"
#include "opforge/builder.hpp"

namespace opforge {

namespace internal {
class AdamLauncher;
}

/// Adam and AdamW on the GPU, over many tensors at once. Arithmetic is fp32 whatever the dtype.
/// It holds no optimizer state, so threads may share it.
class OPFORGE_API FusedAdam {
 public:
  explicit FusedAdam(const Builder& builder = Builder());

  /// Queues one update of every tensor on `options.stream` and returns. Dtypes may be mixed;
  /// devices may not. If anything is wrong with the arguments, it throws before it queues any
  /// update.
  void step(std::span<const AdamTensor> tensors, const AdamOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::AdamLauncher> launcher_;
};

}  // namespace opforge
