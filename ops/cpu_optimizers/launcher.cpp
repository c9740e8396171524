#include "ops/cpu_optimizers/launcher.hpp"

#include <algorithm>
#include <array>

#include "ops/host/dtypes.hpp"
#include "ops/host/thread_pool.hpp"
#include "ops/optimizer/adam_validation.hpp"
#include "ops/optimizer/lion.hpp"
#include "ops/optimizer/moment.hpp"

namespace opforge::internal {
namespace {

void run(const std::vector<Sweep>& sweeps, const InstructionSet& instructions) {
  // All tensors are taken as one run of elements. Threads take chunks of it as they come free, so
  // none waits for one that another process has slowed. Chunks are long, for the prefetcher's sake.
  constexpr std::size_t smallest_chunk = 1 << 14;
  constexpr std::size_t largest_chunk = 1 << 19;
  std::vector<std::size_t> starts = {0};
  for (const Sweep& sweep : sweeps) {
    starts.push_back(starts.back() + sweep.count);
  }
  const std::size_t total = starts.back();
  const std::size_t share = total / (4 * host_thread_count()) / smallest_chunk * smallest_chunk;
  const std::size_t chunk = std::clamp(share, smallest_chunk, largest_chunk);
  run_on_host_threads((total + chunk - 1) / chunk, [&](std::size_t task) {
    const std::size_t begin = task * chunk;
    const std::size_t end = std::min(begin + chunk, total);
    for (auto index = std::ranges::upper_bound(starts, begin) - starts.begin() - 1;
         starts[index] < end; ++index) {
      instructions.sweep(sweeps[index], std::max(begin, starts[index]) - starts[index],
                         std::min(end, starts[index + 1]) - starts[index]);
    }
  });
}

SweepConstants constants_of(const AdamOptions& options, std::int64_t step) {
  const auto correction = [&](double beta) {
    return bias_correction(beta, step, options.bias_correction);
  };
  const auto to_float = [](double value) { return static_cast<float>(value); };
  return {.beta1 = to_float(options.beta1),
          .one_minus_beta1 = to_float(1 - options.beta1),
          .beta2 = to_float(options.beta2),
          .one_minus_beta2 = to_float(1 - options.beta2),
          .gradient_decay = to_float(options.adamw ? 0 : options.weight_decay),
          .shrink = to_float(options.adamw ? options.learning_rate * options.weight_decay : 0),
          .step_size = to_float(options.learning_rate / correction(options.beta1)),
          .root_correction = to_float(1 / std::sqrt(correction(options.beta2))),
          .epsilon = to_float(options.epsilon)};
}

}  // namespace

const std::vector<InstructionSet>& usable_instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) {
      found.push_back({"avx512", sweep_avx512});
    }
    // Every CPU that has these two has F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", sweep_avx2});
    }
#endif
    found.push_back({"portable", sweep_portable});
    return found;
  }();
  return sets;
}

void run_cpu_adam(SweepRule rule, std::span<const AdamTensor> tensors, const AdamOptions& options,
                  const InstructionSet& instructions) {
  constexpr Checks checks("cpu_adam", Checks::Start::anywhere);
  validate_adam(checks, tensors, options);
  if (options.device_learning_rate != nullptr || options.device_grad_scale != nullptr ||
      options.device_skip != nullptr) {
    checks.refuse("device_learning_rate, device_grad_scale and device_skip are for the GPU");
  }
  const bool undoing = rule == SweepRule::adam_rollback;
  if (undoing &&
      (options.beta1 == 0 || options.beta2 == 0 || constants_of(options, 1).shrink == 1)) {
    checks.refuse("a step that kept nothing of the old state or parameter cannot be undone");
  }
  std::vector<Sweep> sweeps;
  sweeps.reserve(tensors.size());
  for (const AdamTensor& tensor : tensors) {
    if (tensor.device_step != nullptr || tensor.master != nullptr) {
      checks.refuse("tensors[{}].device_step and master are for the GPU", sweeps.size());
    }
    if (tensor.stochastic_rounding || has_lean_state(tensor)) {
      checks.refuse("tensors[{}].stochastic_rounding and 8-bit state are for the GPU",
                    sweeps.size());
    }
    if (undoing && tensor.dtype != DType::fp32) {
      checks.refuse("tensors[{}] is not fp32, so its step cannot be undone", sweeps.size());
    }
    sweeps.push_back({rule, tensor.dtype, tensor.fp32_state, constants_of(options, tensor.step),
                      tensor.param, tensor.grad, tensor.exp_avg, tensor.exp_avg_sq,
                      static_cast<std::size_t>(tensor.count)});
  }
  run(sweeps, instructions);
}

void run_cpu_adagrad(std::span<const AdagradTensor> tensors, const AdagradOptions& options,
                     const InstructionSet& instructions) {
  constexpr Checks checks("cpu_adagrad", Checks::Start::anywhere);
  checks.learning_rate(options.learning_rate);
  checks.non_negative("epsilon", options.epsilon);
  checks.non_negative("weight_decay", options.weight_decay);
  const SweepConstants constants{.gradient_decay = static_cast<float>(options.weight_decay),
                                 .step_size = static_cast<float>(options.learning_rate),
                                 .epsilon = static_cast<float>(options.epsilon)};
  std::vector<Sweep> sweeps;
  sweeps.reserve(tensors.size());
  for (const AdagradTensor& tensor : tensors) {
    checks.dtype(sweeps.size(), tensor.dtype);
    const std::size_t size = element_size(tensor.dtype);
    checks.arrays(sweeps.size(), tensor.count,
                  std::array<TensorArray, 3>{{{tensor.param, "].param", size},
                                              {tensor.grad, "].grad", size},
                                              {tensor.sum_of_squares, "].sum_of_squares",
                                               tensor.fp32_state ? sizeof(float) : size}}});
    sweeps.push_back({SweepRule::adagrad, tensor.dtype, tensor.fp32_state, constants, tensor.param,
                      tensor.grad, nullptr, tensor.sum_of_squares,
                      static_cast<std::size_t>(tensor.count)});
  }
  run(sweeps, instructions);
}

void run_cpu_lion(std::span<const LionTensor> tensors, const LionOptions& options,
                  const InstructionSet& instructions) {
  validate_lion(Checks("cpu_lion", Checks::Start::anywhere), tensors, options);
  SweepConstants constants = constants_of(
      {options.learning_rate, options.beta1, options.beta2, 0, options.weight_decay}, 1);
  constants.step_size = static_cast<float>(options.learning_rate);
  std::vector<Sweep> sweeps;
  sweeps.reserve(tensors.size());
  for (const LionTensor& tensor : tensors) {
    sweeps.push_back({SweepRule::lion, tensor.dtype, tensor.fp32_state, constants, tensor.param,
                      tensor.grad, nullptr, tensor.exp_avg,
                      static_cast<std::size_t>(tensor.count)});
  }
  run(sweeps, instructions);
}

}  // namespace opforge::internal
