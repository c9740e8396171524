#include "ops/fused_lamb/launcher.hpp"

#include <algorithm>
#include <cmath>

#include "ops/fused_lamb/arguments.hpp"
#include "ops/host/checks.hpp"
#include "ops/optimizer/moment.hpp"
#include "ops/optimizer/table_filler.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("fused_lamb");

Layout layout_of(const LambTensor& tensor) {
  return {tensor.dtype, tensor.grad_dtype.value_or(tensor.dtype)};
}

std::size_t index_of(Layout layout) {
  return std::ranges::find(lamb_layouts, layout) - lamb_layouts.begin();
}

std::array<TensorArray, 5> arrays_of(const LambTensor& tensor) {
  const std::size_t grad_size = element_size(layout_of(tensor).other);
  // The copy is written in the second pass, when the gradient has been read.
  const void* copy = tensor.param_copy == tensor.grad ? nullptr : tensor.param_copy;
  return {{{tensor.param, "].param", element_size(tensor.dtype)},
           {tensor.grad, "].grad", grad_size},
           {tensor.exp_avg, "].exp_avg", sizeof(float)},
           {tensor.exp_avg_sq, "].exp_avg_sq", sizeof(float)},
           {copy, "].param_copy", grad_size, true}}};
}

void validate(std::span<const LambTensor> tensors, const LambOptions& options) {
  checks.learning_rate(options.learning_rate);
  checks.non_negative("epsilon", options.epsilon);
  checks.non_negative("weight_decay", options.weight_decay);
  checks.beta("beta1", options.beta1);
  checks.beta("beta2", options.beta2);
  checks.positive("grad_scale", options.grad_scale);
  checks.non_negative("min_ratio", options.min_ratio);
  checks.positive("max_ratio", options.max_ratio);
  if (options.min_ratio > options.max_ratio) {
    checks.refuse("min_ratio is {}, above max_ratio, which is {}", options.min_ratio,
                  options.max_ratio);
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    checks.dtype(index, tensors[index].dtype);
    checks.dtype({"tensors[", index, "].grad_dtype"}, layout_of(tensors[index]).other);
    if (index_of(layout_of(tensors[index])) == lamb_layouts.size()) {
      checks.refuse("tensors[{}].grad_dtype must be its dtype, or 16-bit for an fp32 parameter",
                    index);
    }
    checks.step(index, tensors[index].step);
    checks.arrays(index, tensors[index].count, arrays_of(tensors[index]));
  }
  checks.aligned({"device_grad_scale"}, options.device_grad_scale, sizeof(float));
  checks.aligned({"squared_norms"}, options.squared_norms, sizeof(float));
  if (options.squared_norms != nullptr && options.has_ratios) {
    checks.refuse("squared_norms and has_ratios are for two separate calls");
  }
  checks.aligned({"workspace"}, options.workspace.data(), sizeof(float));
  if (const auto needed = LambLauncher::workspace_floats(tensors);
      options.workspace.size() < needed) {
    checks.refuse("the workspace has {} floats, and these tensors need {}",
                  options.workspace.size(), needed);
  }
}

int device_of(std::span<const LambTensor> tensors, const LambOptions& options) {
  Placement placement(options.device);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    checks.on_gpu(placement, index, tensors[index].count, arrays_of(tensors[index]));
  }
  checks.on_gpu(placement, {"squared_norms"}, options.squared_norms);
  checks.on_gpu(placement, {"workspace"}, options.workspace.data());
  checks.on_gpu(placement, {"device_grad_scale"}, options.device_grad_scale);
  return placement.device(options.stream);
}

lamb::Hyperparameters hyperparameters_of(const LambOptions& options) {
  const auto epsilon = static_cast<float>(options.epsilon);
  return {.first = moment_of(options.beta1, options.bias_correction),
          .second = moment_of(options.beta2, options.bias_correction),
          .epsilon_inside_root = options.epsilon_inside_root ? epsilon : 0,
          .epsilon_outside_root = options.epsilon_inside_root ? 0 : epsilon,
          .weight_decay = static_cast<float>(options.weight_decay),
          .min_ratio = static_cast<float>(options.min_ratio),
          .max_ratio = static_cast<float>(options.max_ratio),
          .grad_scale = static_cast<float>(options.grad_scale),
          .device_grad_scale = options.device_grad_scale};
}

float step_size_of(const LambOptions& options, std::int64_t step) {
  const auto correction = [&](double beta) {
    return bias_correction(beta, step, options.bias_correction);
  };
  return static_cast<float>(options.learning_rate * std::sqrt(correction(options.beta2)) /
                            correction(options.beta1));
}

}  // namespace

LambLauncher::LambLauncher(Session& session) {
  const auto op = session.catalog().open_builtin("fused_lamb");
  measure_ = kernels_for(session, op, "measure", lamb_layouts);
  find_ratios_ = session.kernel(op, "find_ratios");
  apply_ = kernels_for(session, op, "apply", lamb_layouts);
}

// A ratio for each tensor, then the squares of each tile. It does not depend on addresses: any
// tensor may have one tile more than its size alone asks for.
std::size_t LambLauncher::workspace_floats(std::span<const LambTensor> tensors) {
  std::size_t floats = tensors.size();
  for (const LambTensor& tensor : tensors) {
    floats += (tiles_of({.count = std::max<std::int64_t>(tensor.count, 0)}, lamb::width) + 1) *
              (sizeof(lamb::Squares) / sizeof(float));
  }
  return floats;
}

void LambLauncher::step(std::span<const LambTensor> tensors, const LambOptions& options) const {
  validate(tensors, options);
  if (tensors.empty()) {
    return;
  }
  const int device = device_of(tensors, options);
  const DeviceScope scope(device);
  if (options.bias_correction && is_capturing(options.stream)) {
    checks.refuse(
        "the stream is being captured, and every replay would repeat this step's bias correction");
  }
  // Every kernel is in hand before the first launch, so one that cannot be had changes nothing.
  std::array<bool, lamb_layouts.size()> used{};
  find_ratios_->on(device);
  for (const LambTensor& tensor : tensors) {
    const std::size_t layout = index_of(layout_of(tensor));
    measure_[layout]->on(device);
    apply_[layout]->on(device);
    used[layout] = true;
  }
  for (std::size_t layout = 0; layout < used.size(); ++layout) {
    if (used[layout]) {
      update(layout, device, tensors, options);
    }
  }
}

void LambLauncher::update(std::size_t layout, int device, std::span<const LambTensor> tensors,
                          const LambOptions& options) const {
  lamb::Arguments arguments{
      .hyper = hyperparameters_of(options),
      .squares = reinterpret_cast<lamb::Squares*>(options.workspace.data() + tensors.size()),
      .totals = reinterpret_cast<lamb::Squares*>(options.squared_norms),
      .ratios = options.workspace.data()};
  static_assert(decltype(arguments.table)::capacity < decltype(arguments.table)::slots,
                "find_ratios reads the slot after a tensor's");
  TableFiller filler(arguments.table, lamb::width, [&](int entries) {
    const auto over_tiles = [&](LazyKernel& kernel) {
      if (arguments.table.tile_count > 0) {
        kernel.on(device).launch({.grid = arguments.table.tile_count,
                                  .block = device::tile_threads,
                                  .stream = options.stream},
                                 arguments);
      }
    };
    if (!options.has_ratios) {
      over_tiles(*measure_[layout]);
      find_ratios_->on(device).launch(
          {.grid = entries, .block = lamb::ratio_threads, .stream = options.stream}, arguments);
    }
    if (options.squared_norms == nullptr) {
      over_tiles(*apply_[layout]);
    }
  });
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const LambTensor& tensor = tensors[index];
    if (layout_of(tensor) == lamb_layouts[layout]) {
      filler.add(lamb::Tensor{.param = tensor.param,
                              .grad = tensor.grad,
                              .exp_avg = tensor.exp_avg,
                              .exp_avg_sq = tensor.exp_avg_sq,
                              .param_copy = tensor.param_copy,
                              .ratio = &options.workspace[index],
                              .extent = extent_of(tensor.exp_avg, sizeof(float), tensor.count),
                              .step_size = step_size_of(options, tensor.step)});
    }
  }
  filler.flush();
}

}  // namespace opforge::internal
