#pragma once

#include "builder/runtime/module.hpp"
#include "opforge/detail/block_ops.hpp"
#include "ops/attention/block_layout.hpp"
#include "ops/host/dtypes.hpp"
#include "ops/sparse_attn/block_arguments.hpp"

namespace opforge::internal {

/// See opforge::detail::BlockOps.
class BlockLauncher {
 public:
  explicit BlockLauncher(Module& module);

  void multiply(BlockLayout& layout, DType dtype, const detail::BlockProduct& product, int device,
                Stream stream) const;
  void softmax(BlockLayout& layout, DType dtype, const detail::BlockSoftmax& softmax, int device,
               Stream stream) const;

 private:
  struct Kernels {
    std::shared_ptr<LazyKernel> into_sparse;
    std::shared_ptr<LazyKernel> by_sparse;
    std::shared_ptr<LazyKernel> softmax;
    std::shared_ptr<LazyKernel> softmax_backward;
  };
  std::array<Kernels, compute_dtypes.size()> by_dtype_;
};

}  // namespace opforge::internal
