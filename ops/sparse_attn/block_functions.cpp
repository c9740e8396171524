#include "ops/sparse_attn/block_functions.hpp"

#include "ops/attention/members.hpp"

namespace opforge::internal {
namespace {

BlockOperand operand_of(const TensorMember& tensor, bool transposed = false) {
  return {tensor.data(),
          {tensor.stride(0), tensor.stride(1), tensor.stride(transposed ? 3 : 2),
           tensor.stride(transposed ? 2 : 3)}};
}

/// A layout, with its sides in tokens.
struct Sides {
  explicit Sides(const TextMember& key) : layout(layout_with(key)->layout) {}

  void require_sparse(const TensorMember& tensor) const {
    Call::require_shape(tensor, {tensor.size(0), layout->kept_blocks(), block, block});
  }

  std::shared_ptr<BlockLayout> layout;
  std::int64_t block = layout->block_size();
  std::int64_t heads = layout->heads();
  std::int64_t rows = layout->rows() * block;
  std::int64_t columns = layout->columns() * block;
};

}  // namespace

void SparseOfProduct::run(Call& call) const {
  const Sides sides(key);
  Call::require_shape(a, {a.size(0), sides.heads, sides.rows, a.size(3)});
  Call::require_shape(b, {b.size(0), sides.heads, b.size(2), sides.columns});
  call.allocate(result, {a.size(0), sides.layout->kept_blocks(), sides.block, sides.block});
  call.launch<BlockLauncher>([&](const BlockLauncher& launcher) {
    launcher.multiply(*sides.layout, a.dtype(),
                      {.result = operand_of(result),
                       .left = operand_of(a),
                       .right = operand_of(b, /*transposed=*/true),
                       .sparse_result = true,
                       .batch = a.size(0).value(),
                       .extent = a.size(3).value()},
                      call.device(), call.stream());
  });
}

void ProductWithSparse::run(Call& call) const {
  const Sides sides(key);
  const Size batch = dense.size(0);
  const Size width = dense.size(3);
  const Size length = transposes_sparse ? sides.columns : sides.rows;
  sides.require_sparse(sparse);
  Call::require_shape(dense,
                      {batch, sides.heads, transposes_sparse ? sides.rows : sides.columns, width});
  call.allocate(result, {batch, sides.heads, transposes_result ? width : length,
                         transposes_result ? length : width});
  call.launch<BlockLauncher>([&](const BlockLauncher& launcher) {
    launcher.multiply(*sides.layout, dense.dtype(),
                      {.result = operand_of(result, transposes_result),
                       .left = operand_of(sparse, transposes_sparse),
                       .right = operand_of(dense, /*transposed=*/true),
                       .transposed = transposes_sparse,
                       .batch = batch.value(),
                       .extent = width.value()},
                      call.device(), call.stream());
  });
}

void SparseSoftmax::run(Call& call) const {
  const Sides sides(key);
  sides.require_sparse(x);
  for (const TensorMember& term : std::initializer_list<TensorMember>{first, second, third}) {
    call.broadcast(term, {x.size(0), sides.heads, sides.rows, sides.columns});
  }
  call.launch<BlockLauncher>([&](const BlockLauncher& launcher) {
    launcher.softmax(*sides.layout, x.dtype(),
                     {.result = result.data(),
                      .input = x.data(),
                      .terms = {score_term(first), score_term(second), score_term(third)},
                      .batch = x.size(0).value(),
                      .scale = scale},
                     call.device(), call.stream());
  });
}

void SparseSoftmaxBackward::run(Call& call) const {
  const Sides sides(key);
  sides.require_sparse(result);
  call.launch<BlockLauncher>([&](const BlockLauncher& launcher) {
    launcher.softmax(*sides.layout, result.dtype(),
                     {.result = of_x.data(),
                      .input = result.data(),
                      .gradient = of_result.data(),
                      .batch = result.size(0).value(),
                      .scale = scale},
                     call.device(), call.stream());
  });
}

}  // namespace opforge::internal
