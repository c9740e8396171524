#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/norm.hpp"
#include "ops/host/typed_kernel.hpp"

namespace opforge::internal {

/// See opforge::Norm.
class NormLauncher {
 public:
  explicit NormLauncher(Session& session)
      : NormLauncher(*session.module(session.catalog().open_builtin("norm"))) {}

  static std::size_t workspace_bytes(const NormSettings& settings);

  void forward(const NormSettings& settings, const NormTensors& tensors) const;
  void backward(const NormSettings& settings, const NormGradients& gradients) const;

 private:
  explicit NormLauncher(Module& module);

  /// By NormKind.
  std::array<RowKernel, 2> forward_;
  std::array<RowKernel, 2> backward_;
  TypedKernel finish_sums_;
};

void check_norm(Session& session, int device);

}  // namespace opforge::internal
