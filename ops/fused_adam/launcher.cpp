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

constexpr std::size_t stochastic_index = adam_layouts.size();
constexpr std::size_t first_lean_index = stochastic_index + 1;

std::size_t kernel_index_of(const AdamTensor& tensor) {
  if (has_lean_state(tensor)) {
    return first_lean_index + static_cast<std::size_t>(tensor.dtype);
  }
  const Layout layout{tensor.dtype, state_dtype_of(tensor)};
  return tensor.stochastic_rounding
             ? stochastic_index
             : std::ranges::find(adam_layouts, layout) - adam_layouts.begin();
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

/// A graph would replay a host's step count for ever, and so the same bias correction and random
/// bits.
void refuse_frozen_steps(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  const auto frozen = std::ranges::find_if(tensors, [&](const AdamTensor& tensor) {
    return tensor.device_step == nullptr &&
           (options.bias_correction || kernel_index_of(tensor) >= stochastic_index);
  });
  if (frozen != tensors.end() && is_capturing(options.stream)) {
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

adam::Tensor entry_of(const AdamTensor& tensor, device::Extent extent) {
  return {.param = tensor.param,
          .grad = tensor.grad,
          .exp_avg = tensor.exp_avg,
          .exp_avg_sq = tensor.exp_avg_sq,
          .master = tensor.master,
          .device_step = reinterpret_cast<const long long*>(tensor.device_step),
          .extent = extent,
          .step = static_cast<float>(tensor.step),
          .random_offset = tensor.random_offset};
}

/// Updates the tensors that are for the kernel of that index.
void update_tensors(const LoadedKernel& kernel, std::size_t index,
                    std::span<const AdamTensor> tensors, const AdamOptions& options) {
  const auto launch_all = [&](auto arguments, std::size_t thread_elements, const auto& make_entry) {
    TableFiller filler(arguments.table, thread_elements, [&](int /*entries*/) {
      kernel.launch({.grid = arguments.table.tile_count,
                     .block = device::tile_threads,
                     .stream = options.stream},
                    arguments);
    });
    for (const AdamTensor& tensor : tensors) {
      if (kernel_index_of(tensor) == index && tensor.count > 0) {
        filler.add(make_entry(tensor));
      }
    }
    filler.flush();
  };
  if (index >= first_lean_index) {
    launch_all(adam::LeanArguments{.hyper = hyperparameters_of(options)},
               adam::LeanArguments::rounds * 8, [](const AdamTensor& tensor) {
                 return adam::LeanTensor{entry_of(tensor, {.count = tensor.count}),
                                         static_cast<unsigned short*>(tensor.exp_avg_scale),
                                         static_cast<unsigned short*>(tensor.exp_avg_sq_scale),
                                         tensor.compensation};
               });
    return;
  }
  const std::size_t state_size =
      element_size(index == stochastic_index ? DType::bf16 : adam_layouts[index].other);
  launch_all(adam::UpdateArguments{.hyper = hyperparameters_of(options)},
             device::vector_bytes / state_size, [&](const AdamTensor& tensor) {
               return entry_of(tensor, extent_of(tensor.exp_avg, state_size, tensor.count));
             });
}

}  // namespace

AdamLauncher::AdamLauncher(Session& session) {
  const auto op = session.catalog().open_builtin("fused_adam");
  std::ranges::copy(kernels_for(session, op, "update", adam_layouts), update_.begin());
  const auto lean = session.catalog().open_builtin("lean_adam");
  update_[stochastic_index] = session.kernel(lean, "update_stochastically");
  for (std::size_t index = 0; index < compute_dtypes.size(); ++index) {
    update_[first_lean_index + index] =
        session.kernel(lean, formatted("update_lean<{}>", compute_dtypes[index].name));
  }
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
  std::array<const LoadedKernel*, std::tuple_size_v<decltype(update_)>> update{};
  const LoadedKernel* advance = nullptr;
  for (const AdamTensor& tensor : tensors) {
    if (tensor.count > 0) {
      const std::size_t index = kernel_index_of(tensor);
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
      update_tensors(*update[index], index, tensors, options);
    }
  }
}

}  // namespace opforge::internal
