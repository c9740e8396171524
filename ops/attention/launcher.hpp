#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/attention.hpp"
#include "ops/attention/arguments.hpp"
#include "ops/call/size.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {

/// See opforge::Attention.
class AttentionLauncher {
 public:
  explicit AttentionLauncher(Session& session);

  static Size saved_floats(Size batch, Size heads, Size queries);
  static Size workspace_floats(Size batch, Size heads, Size queries) {
    return 2 * saved_floats(batch, heads, queries);
  }
  /// These also check the shape.
  static std::size_t saved_floats(const AttentionShape& shape);
  static std::size_t workspace_floats(const AttentionShape& shape);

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

}  // namespace opforge::internal
