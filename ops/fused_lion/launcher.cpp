#include "ops/fused_lion/launcher.hpp"

#include "ops/fused_lion/arguments.hpp"
#include "ops/optimizer/lion.hpp"
#include "ops/optimizer/moment.hpp"
#include "ops/optimizer/table_filler.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("fused_lion");

Layout layout_of(const LionTensor& tensor) {
  return {tensor.dtype, tensor.fp32_state ? DType::fp32 : tensor.dtype};
}

void update_tensors(const LoadedKernel& kernel, Layout layout, std::span<const LionTensor> tensors,
                    const LionOptions& options) {
  const std::size_t state_size = element_size(layout.other);
  lion::Arguments arguments{
      .blend = moment_of(options.beta1, false),
      .momentum = moment_of(options.beta2, false),
      .learning_rate = static_cast<float>(options.learning_rate),
      .shrink = static_cast<float>(options.learning_rate * options.weight_decay)};
  TableFiller filler(arguments.table, device::vector_bytes / state_size, [&](int /*entries*/) {
    kernel.launch({.grid = arguments.table.tile_count,
                   .block = device::tile_threads,
                   .stream = options.stream},
                  arguments);
  });
  for (const LionTensor& tensor : tensors) {
    if (layout_of(tensor) == layout && tensor.count > 0) {
      filler.add(lion::Tensor{tensor.param, tensor.grad, tensor.exp_avg,
                              extent_of(tensor.exp_avg, state_size, tensor.count)});
    }
  }
  filler.flush();
}

}  // namespace

void LionLauncher::step(std::span<const LionTensor> tensors, const LionOptions& options) const {
  validate_lion(checks, tensors, options);
  if (tensors.empty()) {
    return;
  }
  Placement placement(options.device);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    checks.on_gpu(placement, index, tensors[index].count, arrays_of(tensors[index]));
  }
  const int device = placement.device(options.stream);
  const DeviceScope scope(device);

  // Every kernel is in hand before the first launch, so one that cannot be had changes nothing.
  std::array<const LoadedKernel*, adam_layouts.size()> update{};
  for (const LionTensor& tensor : tensors) {
    const auto index = std::ranges::find(adam_layouts, layout_of(tensor)) - adam_layouts.begin();
    update[index] = &update_[index]->on(device);
  }
  for (std::size_t index = 0; index < update.size(); ++index) {
    if (update[index] != nullptr) {
      update_tensors(*update[index], adam_layouts[index], tensors, options);
    }
  }
}

}  // namespace opforge::internal
