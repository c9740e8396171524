#include "ops/fused_adam/launcher.hpp"

#include <algorithm>
#include <vector>

#include "ops/fused_adam/arguments.hpp"
#include "ops/optimizer/adam_validation.hpp"
#include "ops/optimizer/moment.hpp"
#include "ops/optimizer/table_filler.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("fused_adam");

Layout layout_of(const AdamTensor& tensor) {
  return {tensor.dtype, state_dtype_of(tensor)};
}

adam::Hyperparameters hyperparameters_of(const AdamOptions& options) {
  const auto decay = static_cast<float>(options.weight_decay);
  return {.first = moment_of(options.beta1, options.bias_correction),
          .second = moment_of(options.beta2, options.bias_correction),
          .learning_rate = static_cast<float>(options.learning_rate),
          .epsilon = static_cast<float>(options.epsilon),
          .gradient_decay = options.adamw ? 0 : decay,
          .update_decay = options.adamw ? decay : 0,
          .device_learning_rate = options.device_learning_rate,
          .device_grad_scale = options.device_grad_scale,
          .device_skip = options.device_skip};
}

/// A graph would replay a host's step count for ever, and so the same bias correction.
void refuse_frozen_steps(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  const auto frozen = std::ranges::find(tensors, nullptr, &AdamTensor::device_step);
  if (options.bias_correction && frozen != tensors.end() && is_capturing(options.stream)) {
    checks.refuse(
        "the stream is being captured, and every replay would repeat tensors[{}].step. Give each "
        "tensor a device_step.",
        frozen - tensors.begin());
  }
}

void advance_counters(const LoadedKernel& kernel, std::span<const AdamTensor> tensors,
                      const AdamOptions& options) {
  // Kept between steps, so that only a thread's first step allocates.
  thread_local std::vector<long long*> counters;
  counters.clear();
  for (const AdamTensor& tensor : tensors) {
    if (tensor.device_step != nullptr) {
      counters.push_back(reinterpret_cast<long long*>(tensor.device_step));
    }
  }
  std::ranges::sort(counters);
  const auto repeats = std::ranges::unique(counters);
  counters.erase(repeats.begin(), repeats.end());

  adam::AdvanceArguments arguments{.device_skip = options.device_skip};
  for (std::span rest(counters); !rest.empty();) {
    const auto count = std::min<std::size_t>(rest.size(), adam::AdvanceArguments::capacity);
    std::ranges::copy(rest.first(count), arguments.counters);
    kernel.launch({.grid = 1, .block = count, .stream = options.stream}, arguments);
    rest = rest.subspan(count);
  }
}

void update_tensors(const LoadedKernel& kernel, Layout layout, std::span<const AdamTensor> tensors,
                    const AdamOptions& options) {
  const std::size_t state_size = element_size(layout.other);
  adam::UpdateArguments arguments{.hyper = hyperparameters_of(options)};
  TableFiller filler(arguments.table, device::vector_bytes / state_size, [&](int /*entries*/) {
    kernel.launch({.grid = arguments.table.tile_count,
                   .block = device::tile_threads,
                   .stream = options.stream},
                  arguments);
  });
  for (const AdamTensor& tensor : tensors) {
    if (layout_of(tensor) == layout && tensor.count > 0) {
      filler.add(adam::Tensor{.param = tensor.param,
                              .grad = tensor.grad,
                              .exp_avg = tensor.exp_avg,
                              .exp_avg_sq = tensor.exp_avg_sq,
                              .master = tensor.master,
                              .device_step = reinterpret_cast<const long long*>(tensor.device_step),
                              .extent = extent_of(tensor.exp_avg, state_size, tensor.count),
                              .step = static_cast<float>(tensor.step)});
    }
  }
  filler.flush();
}

}  // namespace

AdamLauncher::AdamLauncher(Session& session) {
  const auto op = session.catalog().open_builtin("fused_adam");
  update_ = kernels_for(session, op, "update", adam_layouts);
  advance_ = session.kernel(op, "advance");
}

void AdamLauncher::step(std::span<const AdamTensor> tensors, const AdamOptions& options) const {
  validate_adam(checks, tensors, options);
  if (tensors.empty()) {
    return;
  }
  const int device = device_of_adam(checks, tensors, options);
  const DeviceScope scope(device);
  refuse_frozen_steps(tensors, options);

  // Every kernel is in hand before the first launch, so one that cannot be had changes nothing.
  std::array<const LoadedKernel*, adam_layouts.size()> update{};
  const LoadedKernel* advance = nullptr;
  for (const AdamTensor& tensor : tensors) {
    if (tensor.count > 0) {
      const auto index = std::ranges::find(adam_layouts, layout_of(tensor)) - adam_layouts.begin();
      update[index] = &update_[index]->on(device);
    }
    if (tensor.device_step != nullptr) {
      advance = &advance_->on(device);
    }
  }

  if (advance != nullptr) {
    advance_counters(*advance, tensors, options);
  }
  for (std::size_t index = 0; index < update.size(); ++index) {
    if (update[index] != nullptr) {
      update_tensors(*update[index], adam_layouts[index], tensors, options);
    }
  }
}

}  // namespace opforge::internal
