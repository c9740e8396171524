#pragma once

#include "builder/runtime/session.hpp"
#include "ops/attention/problem.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {

/// See opforge::Attention. `features` is null for the calls that take none.
class AttentionLauncher {
 public:
  explicit AttentionLauncher(Session& session);

  static Size saved_floats(Size batch, Size heads, Size queries) {
    return AttentionProblem::saved_floats(batch, heads, queries);
  }
  static Size workspace_floats(Size batch, Size heads, Size queries) {
    return 2 * saved_floats(batch, heads, queries);
  }
  /// This also checks the sizes.
  static AttentionBuffers buffers(const AttentionShape& shape, const AttentionOptions& options = {},
                                  const AttentionFeatures* features = nullptr);

  /// For an op that runs one pass among its own kernels: checks the arguments, and loads the pass's
  /// kernels together with the `others`. It queues nothing.
  void prepare(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionGradients* gradients, const AttentionOptions& options,
               std::vector<LazyKernel*> others) const;
  /// All that a forward pass can need with these heads and features, whatever its lengths are.
  [[nodiscard]] std::vector<LazyKernel*> forward_kernels(const AttentionShape& shape,
                                                         const AttentionFeatures& features) const;
  void forward(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionOptions& options, const AttentionFeatures* features = nullptr) const;
  void backward(const AttentionShape& shape, const AttentionTensors& tensors,
                const AttentionGradients& gradients, const AttentionOptions& options,
                const AttentionFeatures* features = nullptr) const;
  void append(const AttentionShape& shape, const AttentionTensors& tensors, const NewTokens& tokens,
              const AttentionOptions& options, const AttentionFeatures& features) const;

 private:
  class Call;
  using Kernel = std::shared_ptr<LazyKernel>;

  /// The kernels for one dtype and width. Some are null where they would not be used.
  struct Family {
    /// Plain, and with the extras.
    std::array<Kernel, 2> forward;
    std::array<Kernel, 2> backward_queries;
    std::array<Kernel, 2> backward_keys;
    std::array<Kernel, 2> decode;
    Kernel join_splits;
    Kernel measure_rows;
    Kernel backward_fused;
    Kernel join_pieces;
  };

  /// By dtype, and by width with the wide heads' last.
  std::array<std::array<Family, kernel_widths.size() + 1>, compute_dtypes.size()> families_;
  std::array<Kernel, compute_dtypes.size()> append_;
  Kernel list_packed_jobs_;
  Kernel sum_sink_gradients_;
};

}  // namespace opforge::internal
