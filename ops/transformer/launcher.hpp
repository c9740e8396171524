#pragma once

#include "builder/runtime/session.hpp"
#include "ops/attention/launcher.hpp"
#include "ops/transformer/kernels.hpp"

namespace opforge::internal {

/// See opforge::TransformerLayer.
class LayerLauncher {
 public:
  explicit LayerLauncher(Session& session);

  void forward(const LayerShape& shape, const LayerTensors& tensors, void* output,
               const LayerOptions& options) const;
  void backward(const LayerShape& shape, const LayerTensors& tensors,
                const LayerGradients& gradients, const LayerOptions& options) const;

 private:
  [[nodiscard]] const LayerKernels& kernels_for(const LayerShape& shape) const;

  AttentionLauncher attention_;
  /// By dtype and range of widths.
  std::vector<LayerKernels> kernels_;
};

void check_transformer(Session& session, int device);

}  // namespace opforge::internal
