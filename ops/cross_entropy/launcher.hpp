#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/cross_entropy.hpp"
#include "ops/host/typed_kernel.hpp"

namespace opforge::internal {

/// See opforge::LinearCrossEntropy.
class CrossEntropyLauncher {
 public:
  explicit CrossEntropyLauncher(Session& session)
      : CrossEntropyLauncher(*session.module(session.catalog().open_builtin("cross_entropy"))) {}

  static std::size_t workspace_bytes(const CrossEntropySettings& settings);

  void run(const CrossEntropySettings& settings, const CrossEntropyTensors& tensors) const;
  /// Multiplies the values by a factor on the device, or clears them if that is null. They are
  /// contiguous and aligned to 16 bytes.
  void rescale(void* values, std::int64_t count, DType dtype, const float* factor, Stream stream,
               int device) const;

 private:
  explicit CrossEntropyLauncher(Module& module);

  TypedKernel score_;
  TypedKernel rescale_;
  std::shared_ptr<LazyKernel> count_tokens_;
  std::shared_ptr<LazyKernel> sum_losses_;
};

void check_cross_entropy(Session& session, int device);

}  // namespace opforge::internal
