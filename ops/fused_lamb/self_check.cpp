#include "ops/host/self_check.hpp"

#include <algorithm>
#include <cmath>

#include "ops/fused_lamb/launcher.hpp"
#include "ops/optimizer/adam_reference.hpp"

namespace opforge::internal {
namespace {

void check_layout(const LambLauncher& launcher, int device, Layout layout) {
  constexpr std::int64_t step = 3;
  SampleArray param(layout.param, device, 1);
  SampleArray grad(layout.other, device, 2);
  SampleArray exp_avg(DType::fp32, device, 3);
  SampleArray exp_avg_sq(DType::fp32, device, 4, 0.1);
  SampleArray copy(layout.other, device, 5);
  SampleArray workspace(DType::fp32, device, 6);
  // A large rate, so that the update shows even in bf16.
  const LambOptions options{.learning_rate = 0.5,
                            .weight_decay = 0.1,
                            .workspace = {workspace.data<float>(), SampleArray::size},
                            .device = device};
  const std::array tensors = {LambTensor{param.data(), grad.data(), exp_avg.data<float>(),
                                         exp_avg_sq.data<float>(), SampleArray::size, layout.param,
                                         step, layout.other, copy.data()}};
  launcher.step(tensors, options);

  // The state is Adam's. The rest is checked from the state that the op stored.
  const auto averages = exp_avg.read();
  const auto squares = exp_avg_sq.read();
  std::vector<double> directions(SampleArray::size);
  double param_squares = 0;
  double update_squares = 0;
  for (std::size_t index = 0; index < SampleArray::size; ++index) {
    const auto adam = reference_adam({0, grad[index], exp_avg[index], exp_avg_sq[index]}, step, {},
                                     DType::fp32, DType::fp32);
    adam.exp_avg.require(averages[index], "exp_avg", index);
    adam.exp_avg_sq.require(squares[index], "exp_avg_sq", index);
    directions[index] = averages[index] / (std::sqrt(squares[index]) + options.epsilon);
    param_squares += param[index] * param[index];
    update_squares += std::pow(directions[index] + options.weight_decay * param[index], 2);
  }
  // No square passes through more than 32 roundings on its way into a sum.
  const double ratio = workspace.read()[0];
  const double true_ratio = std::sqrt(param_squares / update_squares);
  Expected{true_ratio, 32 * fp32_unit * true_ratio}.require(ratio, layout.label() + " ratio", 0);

  const double step_size = ratio * options.learning_rate *
                           std::sqrt(1 - std::pow(options.beta2, step)) /
                           (1 - std::pow(options.beta1, step));
  const auto params = param.read();
  const auto copies = copy.read();
  const std::array names = {layout.label() + " param", layout.label() + " param_copy"};
  for (std::size_t index = 0; index < SampleArray::size; ++index) {
    const double decay = options.weight_decay * param[index];
    const double moved = param[index] - step_size * (directions[index] + decay);
    const double error =
        fp32_unit *
        (8 * step_size * (std::abs(directions[index]) + std::abs(decay)) + std::abs(moved));
    Expected::stored(moved, error, layout.param).require(params[index], names[0], index);
    Expected::stored(moved, error, layout.other).require(copies[index], names[1], index);
  }
}

}  // namespace

void check_fused_lamb(Session& session, int device) {
  const LambLauncher launcher(session);
  for (const Layout layout : lamb_layouts) {
    check_layout(launcher, device, layout);
  }
}

}  // namespace opforge::internal
