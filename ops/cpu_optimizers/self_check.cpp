#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/cpu_optimizers/launcher.hpp"
#include "ops/optimizer/adam_check.hpp"
#include "ops/optimizer/lion.hpp"

// All check every instruction set that the CPU has, not only the one in use.

namespace opforge::internal {
namespace {

void check_adagrad(Layout layout, const InstructionSet& instructions) {
  constexpr AdagradOptions options{.learning_rate = 0.1, .weight_decay = 0.1};
  SampleArray param(layout.param, std::nullopt, 1);
  SampleArray grad(layout.param, std::nullopt, 2);
  SampleArray sums(layout.other, std::nullopt, 3, 0.1);
  const std::array tensors = {AdagradTensor{param.data(), grad.data(), sums.data(),
                                            SampleArray::size, layout.param,
                                            layout.other == DType::fp32}};
  run_cpu_adagrad(tensors, options, instructions);

  const std::array after = {param.read(), sums.read()};
  const std::string name = formatted("{} {} ", instructions.name, layout.label());
  for (std::size_t index = 0; index < SampleArray::size; ++index) {
    const double decay = options.weight_decay * param[index];
    const double sum = sums[index] + std::pow(grad[index] + decay, 2);
    const double move = options.learning_rate * grad[index] / (std::sqrt(sum) + options.epsilon);
    // A unit for each rounding on a term's way, times the size of that term.
    const double sum_error =
        fp32_unit * (sum + 7 * std::pow(std::abs(grad[index]) + std::abs(decay), 2));
    const double move_error = std::abs(move) * (5 * fp32_unit + sum_error / (2 * sum));
    const double moved = param[index] - move;
    Expected::stored(moved, move_error + fp32_unit * std::abs(moved), layout.param)
        .require(after[0][index], name + "param", index);
    Expected::stored(sum, sum_error, layout.other)
        .require(after[1][index], name + "sum_of_squares", index);
  }
}

}  // namespace

void check_cpu_adam(Session& /*session*/, int /*device*/) {
  for (const InstructionSet& instructions : usable_instruction_sets()) {
    check_adam(
        [&](auto tensors, const auto& options) {
          run_cpu_adam(SweepRule::adam, tensors, options, instructions);
        },
        std::nullopt);
  }
}

void check_cpu_adagrad(Session& /*session*/, int /*device*/) {
  for (const InstructionSet& instructions : usable_instruction_sets()) {
    for (const Layout layout : adam_layouts) {
      check_adagrad(layout, instructions);
    }
  }
}

void check_cpu_lion(Session& /*session*/, int /*device*/) {
  for (const InstructionSet& instructions : usable_instruction_sets()) {
    check_lion(
        [&](auto tensors, const auto& options) { run_cpu_lion(tensors, options, instructions); },
        std::nullopt);
  }
}

}  // namespace opforge::internal
