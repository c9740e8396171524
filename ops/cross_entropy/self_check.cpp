#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/cross_entropy/launcher.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t tokens = 21;
constexpr std::size_t hidden = 24;
constexpr std::size_t vocabulary = 203;

void check(const CrossEntropyLauncher& launcher, DType dtype, int device) {
  const CrossEntropySettings settings{.tokens = tokens,
                                      .hidden = hidden,
                                      .vocabulary = vocabulary,
                                      .dtype = dtype,
                                      .reduction = Reduction::sum,
                                      .device = device};
  SampleArray x(dtype, device, 0);
  SampleArray weight(dtype, device, 1, -0.5, 0.5);
  SampleArray of_x(dtype, device, 2);
  SampleArray of_weight(dtype, device, 3);
  SampleArray loss(DType::fp32, device, 4);
  std::array<std::int64_t, tokens> labels{};
  for (std::size_t token = 0; token < tokens; ++token) {
    labels[token] =
        token == 5 ? settings.ignore_index : static_cast<std::int64_t>(token * 101 % vocabulary);
  }
  const DeviceMemory on_device(std::as_bytes(std::span(labels)), device);
  const DeviceMemory workspace(CrossEntropyLauncher::workspace_bytes(settings), device);
  launcher.run(settings, {.input = x.data(),
                          .weight = weight.data(),
                          .labels = reinterpret_cast<const std::int64_t*>(on_device.data()),
                          .loss = loss.data<float>(),
                          .of_input = of_x.data(),
                          .of_weight = of_weight.data(),
                          .workspace = workspace.data()});

  std::array<double, 1> total{};
  std::vector<double> x_gradients(tokens * hidden);
  std::vector<double> weight_gradients(vocabulary * hidden);
  for (std::size_t token = 0; token < tokens; ++token) {
    if (labels[token] == settings.ignore_index) {
      continue;
    }
    const auto label = static_cast<std::size_t>(labels[token]);
    std::array<double, vocabulary> logits{};
    double sum = 0;
    for (std::size_t word = 0; word < vocabulary; ++word) {
      for (std::size_t at = 0; at < hidden; ++at) {
        logits[word] += x[token * hidden + at] * weight[word * hidden + at];
      }
      sum += std::exp(logits[word]);
    }
    total[0] += std::log(sum) - logits[label];
    for (std::size_t word = 0; word < vocabulary; ++word) {
      const double slope = std::exp(logits[word]) / sum - (word == label ? 1 : 0);
      for (std::size_t at = 0; at < hidden; ++at) {
        x_gradients[token * hidden + at] += slope * weight[word * hidden + at];
        weight_gradients[word * hidden + at] += slope * x[token * hidden + at];
      }
    }
  }
  // The logits are below 4. They are rounded, and so are their gradients.
  const double error = spacing_at(2, dtype) + 32 * fp32_unit;
  loss.require(total, tokens * error, "the loss");
  of_x.require(x_gradients, error, "the input's gradient");
  of_weight.require(weight_gradients, error, "the weight's gradient");
}

}  // namespace

void check_cross_entropy(Session& session, int device) {
  const CrossEntropyLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    if (info.dtype != DType::bf16 || describe_gpu(device).sm >= 80) {
      check(launcher, info.dtype, device);
    }
  }
}

}  // namespace opforge::internal
