#pragma once

#include "builder/runtime/session.hpp"
#include "ops/attention/block_layout.hpp"
#include "ops/host/dtypes.hpp"
#include "ops/sparse_attn/block_arguments.hpp"

// DeepSpeed's unfused steps of sparse attention. A sparse tensor is [batch, kept blocks, block
// size, block size], in the layout's order.

namespace opforge::internal {

/// A dense [batch, heads, outer, inner], or a sparse tensor with the block's stride for the head's.
struct BlockOperand {
  const void* data = nullptr;
  std::array<std::int64_t, 4> strides{};
};

/// result[m, n] = sum over k of left[m, k] * right[n, k]. Either `result` or `left` is sparse.
struct BlockProduct {
  BlockOperand result;
  BlockOperand left;
  BlockOperand right;
  bool sparse_result = false;
  /// With a sparse `left`: its outer index runs along the layout's columns.
  bool transposed = false;
  std::int64_t batch = 0;
  /// The extent that the layout does not give: k for a sparse result, else n.
  std::int64_t extent = 0;
};

/// All are sparse and contiguous. Backward, `input` is the softmax's result.
struct BlockSoftmax {
  void* result = nullptr;
  const void* input = nullptr;
  /// Null for the forward pass.
  const void* gradient = nullptr;
  std::array<ScoreTerm, 3> terms{};
  std::int64_t batch = 0;
  double scale = 1;
};

/// Its callers have checked the shapes.
class BlockLauncher {
 public:
  explicit BlockLauncher(Session& session);

  void multiply(BlockLayout& layout, DType dtype, const BlockProduct& product, int device,
                Stream stream) const;
  void softmax(BlockLayout& layout, DType dtype, const BlockSoftmax& softmax, int device,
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

void check_sparse_attn(Session& session, int device);

}  // namespace opforge::internal
