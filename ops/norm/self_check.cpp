#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/norm/launcher.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t rows = 7;
/// Of fp32's arithmetic, on values of about 1.
constexpr double error = 64 * fp32_unit;

void check(const NormLauncher& launcher, const NormSettings& settings) {
  const auto sample = [&](unsigned seed) {
    return SampleArray(settings.dtype, settings.device, seed);
  };
  SampleArray x = sample(0);
  SampleArray weight = sample(1);
  SampleArray of_y = sample(2);
  SampleArray y = sample(3);
  SampleArray of_x = sample(4);
  SampleArray of_weight = sample(5);
  SampleArray saved(DType::fp32, settings.device, 0);
  const DeviceMemory workspace(NormLauncher::workspace_bytes(settings), settings.device);
  launcher.forward(settings, {.input = x.data(),
                              .weight = weight.data(),
                              .output = y.data(),
                              .saved = saved.data<float>()});
  launcher.backward(settings, {.normalized = x.data(),
                               .weight = weight.data(),
                               .saved = saved.data<float>(),
                               .of_output = of_y.data(),
                               .of_input = of_x.data(),
                               .of_weight = of_weight.data(),
                               .workspace = workspace.data()});

  const auto width = static_cast<std::size_t>(settings.width);
  const auto average = [&](const auto& term) {
    double sum = 0;
    for (std::size_t column = 0; column < width; ++column) {
      sum += term(column);
    }
    return sum / static_cast<double>(width);
  };
  const double centres = settings.kind == NormKind::layer ? 1 : 0;
  std::vector<double> outputs;
  std::vector<double> gradients;
  std::vector<double> sums(width);
  for (std::size_t first = 0; first < rows * width; first += width) {
    const double mean = centres * average([&](std::size_t at) { return x[first + at]; });
    const double variance =
        average([&](std::size_t at) { return std::pow(x[first + at] - mean, 2); });
    const double deviation = std::sqrt(variance + settings.epsilon);
    const auto normal = [&](std::size_t at) { return (x[first + at] - mean) / deviation; };
    const auto weighted = [&](std::size_t at) { return of_y[first + at] * weight[at]; };
    const double shift = centres * average(weighted);
    const double slope = average([&](std::size_t at) { return weighted(at) * normal(at); });
    for (std::size_t at = 0; at < width; ++at) {
      outputs.push_back(normal(at) * weight[at]);
      gradients.push_back((weighted(at) - shift - normal(at) * slope) / deviation);
      sums[at] += of_y[first + at] * normal(at);
    }
  }
  y.require(outputs, error, "the output");
  of_x.require(gradients, error, "the input's gradient");
  of_weight.require(sums, error, "the weight's gradient");
}

}  // namespace

void check_norm(Session& session, int device) {
  const NormLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
      for (const std::int64_t width : {77, 2056}) {
        check(launcher,
              {.kind = kind, .rows = rows, .width = width, .dtype = info.dtype, .device = device});
      }
    }
  }
}

}  // namespace opforge::internal
