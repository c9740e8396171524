#pragma once

#include "opforge/fused_lamb.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

/// The parameter's dtype and the gradient's.
inline constexpr std::array<Layout, 5> lamb_layouts = {{{DType::fp32, DType::fp32},
                                                        {DType::fp16, DType::fp16},
                                                        {DType::bf16, DType::bf16},
                                                        {DType::fp32, DType::fp16},
                                                        {DType::fp32, DType::bf16}}};

/// See opforge::FusedLamb.
class LambLauncher {
 public:
  explicit LambLauncher(Session& session);

  static std::size_t workspace_floats(std::span<const LambTensor> tensors);
  void step(std::span<const LambTensor> tensors, const LambOptions& options) const;

 private:
  void update(std::size_t layout, int device, std::span<const LambTensor> tensors,
              const LambOptions& options) const;

  std::array<std::shared_ptr<LazyKernel>, lamb_layouts.size()> measure_;
  std::shared_ptr<LazyKernel> find_ratios_;
  std::array<std::shared_ptr<LazyKernel>, lamb_layouts.size()> apply_;
};

void check_fused_lamb(Session& session, int device);

}  // namespace opforge::internal
