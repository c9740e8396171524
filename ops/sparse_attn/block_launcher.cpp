#include "ops/sparse_attn/block_launcher.hpp"

#include "support/format.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

attention::Operand operand_of(const BlockOperand& operand) {
  const auto& [batch, head, outer, inner] = operand.strides;
  return {const_cast<void*>(operand.data), batch, head, outer, inner};
}

template <typename Arguments>
void launch_warps(LazyKernel& kernel, const Arguments& arguments, int device, Stream stream) {
  if (arguments.warps > 0) {
    kernel.on(device).launch({.grid = pieces(arguments.warps, attention::block_warps),
                              .block = 32 * attention::block_warps,
                              .stream = stream},
                             arguments);
  }
}

}  // namespace

BlockLauncher::BlockLauncher(Session& session) {
  const auto module = session.module(session.catalog().open_builtin("sparse_attn"));
  for (const DTypeInfo& info : compute_dtypes) {
    const auto kernel = [&](const char* name) {
      return module->kernel(formatted("{}<{}>", name, info.name));
    };
    by_dtype_[static_cast<std::size_t>(info.dtype)] = {
        kernel("multiply_into_sparse"), kernel("multiply_by_sparse"), kernel("softmax"),
        kernel("softmax_backward")};
  }
}

void BlockLauncher::multiply(BlockLayout& layout, DType dtype, const BlockProduct& product,
                             int device, Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const attention::BlockTable table = layout.table(product.transposed, device, stream);
  const std::int64_t piece_count =
      product.sparse_result ? table.block_count * pieces(table.block_size, attention::piece_columns)
                            : std::int64_t{table.heads} * table.rows *
                                  pieces(product.extent, attention::piece_columns);
  const attention::ProductArguments arguments{
      table,
      operand_of(product.result),
      operand_of(product.left),
      operand_of(product.right),
      static_cast<int>(product.extent),
      product.batch * piece_count * (table.block_size / attention::strip_size)};
  const Kernels& kernels = by_dtype_.at(static_cast<std::size_t>(dtype));
  launch_warps(product.sparse_result ? *kernels.into_sparse : *kernels.by_sparse, arguments, device,
               stream);
}

void BlockLauncher::softmax(BlockLayout& layout, DType dtype, const BlockSoftmax& softmax,
                            int device, Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const attention::BlockTable table = layout.table(/*of_transpose=*/false, device, stream);
  attention::SoftmaxArguments arguments{
      .table = table,
      .result = softmax.result,
      .input = softmax.input,
      .gradient = softmax.gradient,
      .scale = static_cast<float>(softmax.scale),
      .warps = softmax.batch * table.heads * table.rows * table.block_size};
  for (std::size_t index = 0; index < softmax.terms.size(); ++index) {
    const auto& [data, batch, head, query, key] = softmax.terms[index];
    arguments.terms[index] = {data, batch, head, query, key};
  }
  const Kernels& kernels = by_dtype_.at(static_cast<std::size_t>(dtype));
  launch_warps(softmax.gradient == nullptr ? *kernels.softmax : *kernels.softmax_backward,
               arguments, device, stream);
}

}  // namespace opforge::internal
