#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/attention.hpp"
#include "ops/attention/arguments.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {

/// See opforge::Attention.
class AttentionLauncher {
 public:
  explicit AttentionLauncher(Module& module);

  static std::size_t saved_floats(const AttentionShape& shape);
  static std::size_t workspace_floats(const AttentionShape& shape) {
    return 2 * saved_floats(shape);
  }

  /// For an op that runs one pass among its own kernels: checks the arguments, and loads the pass's
  /// kernels together with the `others`. It queues nothing.
  void prepare(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionGradients* gradients, const AttentionOptions& options,
               std::vector<LazyKernel*> others) const;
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
