#include "ops/transformer/memory.hpp"

#include <algorithm>

#include "ops/attention/launcher.hpp"
#include "ops/host/dtypes.hpp"
#include "ops/host/gemm.hpp"
#include "ops/transformer/kernels.hpp"
#include "ops/transformer/validation.hpp"

namespace opforge::internal {
namespace {

/// Hands out one piece after another. Each of the layer's is a multiple of 16 bytes.
class Pieces {
 public:
  Pieces(const LayerShape& shape, void* start)
      : Pieces(shape.dtype, shape.batch * shape.length, start) {}
  Pieces(DType dtype, Size rows, void* start)
      : column_bytes_(rows * element_size(dtype)), start_(static_cast<std::byte*>(start)) {}

  template <typename T>
  T* take(Size count) {
    std::byte* piece = start_ == nullptr ? nullptr : start_ + bytes_.value();
    bytes_ = bytes_ + count * sizeof(T);
    return reinterpret_cast<T*>(piece);
  }
  std::byte* matrix(std::int64_t width) { return take<std::byte>(column_bytes_ * width); }
  [[nodiscard]] Size bytes() const { return bytes_; }

 private:
  Size column_bytes_;
  std::byte* start_;
  Size bytes_;
};

/// For a memory that has its workspace. `batch` and `length` stand in for the shape's. Returns the
/// bytes in all.
Size add_saved(LayerMemory& memory, const LayerShape& shape, Size batch, Size length, void* start) {
  Pieces saved(shape.dtype, batch * length, start);
  const auto norm_output = [&] {
    return shape.recompute_norms ? memory.narrow : saved.matrix(shape.hidden);
  };
  memory.qkv = saved.matrix(3 * shape.hidden);
  memory.context = saved.matrix(shape.hidden);
  memory.first_sum = saved.matrix(shape.hidden);
  if (shape.pre_layer_norm) {
    memory.before_attention = norm_output();
  } else {
    memory.second_sum = saved.matrix(shape.hidden);
  }
  memory.before_feed_forward = norm_output();
  memory.before_gelu = saved.matrix(shape.intermediate);
  memory.after_gelu = shape.recompute_gelu ? memory.wide : saved.matrix(shape.intermediate);
  memory.middle_moments = saved.take<transformer::Moments>(batch * length);
  memory.outer_moments = saved.take<transformer::Moments>(batch * length);
  memory.attention_saved =
      saved.take<float>(AttentionLauncher::saved_floats(batch, shape.heads, length));
  return saved.bytes();
}

/// What the backward pass first writes after it is done with GELU's input.
void add_late(LayerMemory& memory, const LayerShape& shape, Pieces& pieces) {
  const std::int64_t rows = shape.batch * shape.length;
  if (shape.pre_layer_norm && !shape.recompute_norms) {
    memory.narrow = pieces.matrix(shape.hidden);
  }
  memory.attention_workspace = pieces.take<float>(
      AttentionLauncher::workspace_floats(shape.batch, shape.heads, shape.length));
  memory.late_partials = pieces.take<float>(2 * norm_partials_for(rows, shape.hidden) +
                                            column_partials_for(rows, 3 * shape.hidden));
}

}  // namespace

AttentionShape attention_shape(const LayerShape& shape) {
  return {shape.batch, shape.heads, shape.length, shape.length, shape.hidden / shape.heads,
          shape.dtype};
}

Size LayerMemory::saved_bytes_for(const LayerShape& shape, Size batch, Size length) {
  LayerMemory unused;
  return add_saved(unused, shape, batch, length, nullptr);
}

LayerMemory LayerMemory::for_forward(const LayerShape& shape, const LayerTensors& tensors) {
  check_shape(shape);
  LayerMemory memory;
  Pieces workspace(shape, tensors.workspace);
  memory.gemm_workspace = workspace.take<std::byte>(Gemm::workspace_bytes);
  memory.narrow = workspace.matrix(shape.recompute_norms ? shape.hidden : 0);
  memory.wide = workspace.matrix(shape.recompute_gelu ? shape.intermediate : 0);
  memory.workspace_bytes = workspace.bytes().value();
  memory.saved_bytes = add_saved(memory, shape, shape.batch, shape.length, tensors.saved).value();
  return memory;
}

LayerMemory LayerMemory::for_backward(const LayerShape& shape, const LayerTensors& tensors,
                                      bool may_overwrite_saved) {
  check_shape(shape);
  const std::int64_t rows = shape.batch * shape.length;
  LayerMemory memory;
  Pieces workspace(shape, tensors.workspace);
  memory.gemm_workspace = workspace.take<std::byte>(Gemm::workspace_bytes);
  memory.early_partials =
      workspace.take<float>((shape.pre_layer_norm ? column_partials_for(rows, shape.hidden)
                                                  : norm_partials_for(rows, shape.hidden)) +
                            column_partials_for(rows, shape.intermediate));

  // GELU's output is needed for the first product alone, and the second sum for the first kernel.
  const bool reuses_wide =
      may_overwrite_saved && !shape.recompute_gelu && shape.intermediate >= 4 * shape.hidden;
  const bool needs_narrow = shape.recompute_norms || !(shape.pre_layer_norm || may_overwrite_saved);
  memory.wide = workspace.matrix(reuses_wide ? 0 : std::max(shape.intermediate, 4 * shape.hidden));
  memory.narrow = workspace.matrix(needs_narrow ? shape.hidden : 0);
  memory.saved_bytes = add_saved(memory, shape, shape.batch, shape.length, tensors.saved).value();
  memory.wide = reuses_wide ? memory.after_gelu : memory.wide;
  memory.narrow = needs_narrow ? memory.narrow : memory.second_sum;

  Pieces in_gelu_input(shape, memory.before_gelu);
  add_late(memory, shape, in_gelu_input);
  const auto gelu_input_bytes =
      static_cast<std::int64_t>(rows * shape.intermediate * element_size(shape.dtype));
  if (!may_overwrite_saved || in_gelu_input.bytes().value() > gelu_input_bytes) {
    add_late(memory, shape, workspace);
  }
  memory.workspace_bytes = workspace.bytes().value();
  return memory;
}

}  // namespace opforge::internal
