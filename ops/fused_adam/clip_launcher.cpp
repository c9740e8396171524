#include "ops/fused_adam/clip_launcher.hpp"

#include "ops/fused_adam/arguments.hpp"
#include "ops/host/checks.hpp"
#include "ops/optimizer/table_filler.hpp"

namespace opforge::internal {
namespace {

static_assert(sizeof(adam::NormWorkspace) == GradientClipper::workspace_floats * sizeof(float));

constexpr Checks checks("gradient clipping");

int checked_device(std::span<const Gradient> tensors, const ClipOptions& options) {
  checks.positive("max_norm", options.max_norm);
  if (options.workspace == nullptr) {
    checks.refuse("workspace is null");
  }
  Placement placement(options.device);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    checks.dtype(index, tensors[index].dtype);
    const std::array arrays = {
        TensorArray{tensors[index].data, "].data", element_size(tensors[index].dtype)}};
    checks.arrays(index, tensors[index].count, arrays);
    checks.on_gpu(placement, index, tensors[index].count, arrays);
  }
  checks.aligned({"workspace"}, options.workspace, sizeof(float));
  checks.aligned({"device_grad_scale"}, options.device_grad_scale, sizeof(float));
  checks.on_gpu(placement, {"workspace"}, options.workspace);
  checks.on_gpu(placement, {"device_grad_scale"}, options.device_grad_scale);
  return placement.device(options.stream);
}

}  // namespace

ClipLauncher::ClipLauncher(Session& session) {
  const auto op = session.catalog().open_builtin("fused_adam");
  for (std::size_t index = 0; index < compute_dtypes.size(); ++index) {
    sum_squares_[index] =
        session.kernel(op, formatted("sum_squares<{}>", compute_dtypes[index].name));
  }
  finish_ = session.kernel(op, "finish_norm");
}

void ClipLauncher::measure(std::span<const Gradient> tensors, const ClipOptions& options) const {
  const int device = checked_device(tensors, options);
  const DeviceScope scope(device);
  auto* workspace = reinterpret_cast<adam::NormWorkspace*>(options.workspace);
  adam::SquaresArguments arguments{.workspace = workspace, .is_first = true};
  for (std::size_t index = 0; index < compute_dtypes.size(); ++index) {
    const DTypeInfo& type = compute_dtypes[index];
    const std::size_t thread_elements =
        adam::SquaresArguments::depth * device::vector_bytes / element_size(type.dtype);
    TableFiller filler(arguments.table, thread_elements, [&](int /*entries*/) {
      sum_squares_[index]->on(device).launch({.grid = adam::NormWorkspace::blocks,
                                              .block = device::tile_threads,
                                              .stream = options.stream},
                                             arguments);
      arguments.is_first = false;
    });
    for (const Gradient& tensor : tensors) {
      if (tensor.dtype == type.dtype && tensor.count > 0) {
        filler.add(adam::Gradient{tensor.data,
                                  extent_of(tensor.data, element_size(type.dtype), tensor.count)});
      }
    }
    filler.flush();
  }
  finish_->on(device).launch({.block = adam::NormWorkspace::blocks, .stream = options.stream},
                             adam::NormArguments{.workspace = workspace,
                                                 .has_sums = !arguments.is_first,
                                                 .max_norm = static_cast<float>(options.max_norm),
                                                 .device_grad_scale = options.device_grad_scale});
}

}  // namespace opforge::internal
