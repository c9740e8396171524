#include "ops/fused_adam/launcher.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "ops/fused_adam/arguments.hpp"
#include "ops/fused_adam/validation.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t largest_grid = std::numeric_limits<int>::max();

adam::Moment moment_of(double beta, bool bias_correction) {
  return {.beta = static_cast<float>(beta),
          .one_minus_beta = static_cast<float>(1 - beta),
          .log_beta = bias_correction && beta > 0 ? static_cast<float>(std::log(beta))
                                                  : -std::numeric_limits<float>::infinity()};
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
  if (!options.bias_correction || frozen == tensors.end() || options.stream == nullptr) {
    return;
  }
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().check(driver().stream_is_capturing(options.stream, &capture), "use the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    fail(
        ErrorCode::invalid_argument,
        "fused_adam: the stream is being captured, and every replay would repeat tensors[{}].step. "
        "Give each tensor a device_step.",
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

/// Updates the tensors of one dtype, in as few launches as their table allows.
void update_tensors(const LoadedKernel& kernel, const DTypeInfo& type,
                    std::span<const AdamTensor> tensors, const AdamOptions& options) {
  const auto tile_size = static_cast<std::int64_t>(adam::tile_bytes / type.size);
  adam::UpdateArguments arguments{.hyper = hyperparameters_of(options)};
  int slots = 0;
  std::int64_t blocks = 0;
  const auto flush = [&] {
    std::ranges::fill(std::span(arguments.first_block).subspan(slots),
                      std::numeric_limits<unsigned>::max());
    kernel.launch({.grid = blocks, .block = adam::block_threads, .stream = options.stream},
                  arguments);
    slots = 0;
    blocks = 0;
  };
  for (const AdamTensor& tensor : tensors) {
    if (tensor.dtype != type.dtype || tensor.count == 0) {
      continue;
    }
    const auto lead = static_cast<int>(reinterpret_cast<std::uintptr_t>(tensor.param) %
                                       adam::line_bytes / type.size);
    const std::int64_t tiles = (lead + tensor.count + tile_size - 1) / tile_size;
    if (slots == adam::UpdateArguments::capacity || blocks + tiles > largest_grid) {
      flush();
    }
    arguments.first_block[slots] = static_cast<unsigned>(blocks);
    arguments.tensors[slots] = {
        .param = tensor.param,
        .grad = tensor.grad,
        .exp_avg = tensor.exp_avg,
        .exp_avg_sq = tensor.exp_avg_sq,
        .count = tensor.count,
        .device_step = reinterpret_cast<const long long*>(tensor.device_step),
        .step = static_cast<float>(tensor.step),
        .lead = lead};
    ++slots;
    blocks += tiles;
  }
  flush();
}

}  // namespace

AdamLauncher::AdamLauncher(Session& session) {
  const auto op = session.catalog().open("fused_adam");
  for (std::size_t index = 0; index < all_dtypes.size(); ++index) {
    update_[index] = session.kernel(op, formatted("update<{}>", all_dtypes[index].name));
  }
  advance_ = session.kernel(op, "advance");
}

void AdamLauncher::step(std::span<const AdamTensor> tensors, const AdamOptions& options) const {
  validate_adam(tensors, options);
  if (tensors.empty()) {
    return;
  }
  const int device = device_of_adam(tensors, options);
  const DeviceScope scope(device);
  refuse_frozen_steps(tensors, options);

  // Every kernel is in hand before the first launch, so one that cannot be had changes nothing.
  std::array<const LoadedKernel*, all_dtypes.size()> update{};
  const LoadedKernel* advance = nullptr;
  for (const AdamTensor& tensor : tensors) {
    const auto type = static_cast<std::size_t>(tensor.dtype);
    if (tensor.count > 0) {
      update[type] = &update_[type]->on(device);
    }
    if (tensor.device_step != nullptr) {
      advance = &advance_->on(device);
    }
  }

  if (advance != nullptr) {
    advance_counters(*advance, tensors, options);
  }
  for (std::size_t type = 0; type < update.size(); ++type) {
    if (update[type] != nullptr) {
      update_tensors(*update[type], all_dtypes[type], tensors, options);
    }
  }
}

}  // namespace opforge::internal
