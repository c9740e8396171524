#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/attention.hpp"
#include "ops/host/dtypes.hpp"
#include "ops/sparse_attn/arguments.hpp"

namespace opforge::internal {

/// See opforge::Attention.
class AttentionLauncher {
 public:
  explicit AttentionLauncher(Module& module);

  static std::size_t saved_floats(const AttentionShape& shape);

  void forward(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionOptions& options) const;
  void backward(const AttentionShape& shape, const AttentionTensors& tensors,
                const AttentionGradients& gradients, const AttentionOptions& options) const;

 private:
  class Call;

  /// By pass, dtype, width and whether it has extras.
  std::vector<std::shared_ptr<LazyKernel>> passes_;
};

void check_sparse_attn(Session& session, int device);

}  // namespace opforge::internal
