#include "ops/host/self_check.hpp"

#include <cmath>
#include <numbers>

#include "ops/gated_activation/launcher.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t rows = 11;
constexpr double error = 64 * fp32_unit;

double activated(Activation activation, double x) {
  if (activation == Activation::silu) {
    return x / (1 + std::exp(-x));
  }
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x *
         (1 +
          (activation == Activation::gelu ? std::erf(x / std::numbers::sqrt2) : std::tanh(inner))) /
         2;
}

void check(const GatedLauncher& launcher, const GatedSettings& settings) {
  const auto sample = [&](unsigned seed) {
    return SampleArray(settings.dtype, settings.device, seed);
  };
  SampleArray gate(settings.dtype, settings.device, 0, -4, 4);
  SampleArray up = sample(1);
  SampleArray of_y = sample(2);
  SampleArray y = sample(3);
  SampleArray of_gate = sample(4);
  SampleArray of_up = sample(5);
  const GateAndUp<const void*> inputs{gate.data(), up.data(), settings.width};
  launcher.forward(settings, inputs, y.data());
  launcher.backward(settings, inputs, of_y.data(), {of_gate.data(), of_up.data(), settings.width},
                    nullptr);

  std::array<std::vector<double>, 3> expected;
  for (std::int64_t at = 0; at < rows * settings.width; ++at) {
    constexpr double step = 1e-5;
    const auto near = [&](double shift) {
      return activated(settings.activation, gate[at] + shift);
    };
    expected[0].push_back(near(0) * up[at]);
    expected[1].push_back(of_y[at] * up[at] * (near(step) - near(-step)) / (2 * step));
    expected[2].push_back(of_y[at] * near(0));
  }
  y.require(expected[0], error, "the output");
  of_gate.require(expected[1], error, "the gate's gradient");
  of_up.require(expected[2], error, "up's gradient");
}

}  // namespace

void check_gated_activation(Session& session, int device) {
  const GatedLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    for (const Activation activation :
         {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
      for (const std::int64_t width : {37, 264}) {
        check(launcher, {activation, rows, width, info.dtype, nullptr, device});
      }
    }
  }
}

}  // namespace opforge::internal
