// Runs AdamW over tensors of GPT-2 large's shapes, times it, and checks every parameter against the
// same steps in float64. The kernel is compiled on the first run, and comes from the cache after.
//
//   example_adam [layers]     36 layers take 12.4 GB of GPU memory, and 1 takes 1.4 GB

#include <opforge/opforge.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gpt2_shapes.hpp"

namespace {

using Clock = std::chrono::steady_clock;

constexpr int steps = 21;
/// The data repeats with this period, a prime, so that the reference takes a moment and not
/// minutes.
constexpr std::size_t period = 1'000'003;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<float> random_values(unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(period);
  std::ranges::generate(values, [&] { return uniform(generator); });
  return values;
}

opforge::DeviceBuffer repeated_on_gpu(const std::vector<float>& pattern, std::size_t count) {
  opforge::DeviceBuffer buffer(count * sizeof(float));
  for (std::size_t start = 0; start < count; start += period) {
    buffer.write(pattern.data(), std::min(period, count - start) * sizeof(float),
                 start * sizeof(float));
  }
  return buffer;
}

double reference_param(double param, double grad, const opforge::AdamOptions& options) {
  double average = 0;
  double square = 0;
  for (int step = 1; step <= steps; ++step) {
    average = options.beta1 * average + (1 - options.beta1) * grad;
    square = options.beta2 * square + (1 - options.beta2) * grad * grad;
    const double direction =
        average / (1 - std::pow(options.beta1, step)) /
        (std::sqrt(square / (1 - std::pow(options.beta2, step))) + options.epsilon);
    param -= options.learning_rate * (direction + options.weight_decay * param);
  }
  return param;
}

/// A NaN counts as infinitely wrong.
double largest_error(const opforge::DeviceBuffer& params, std::size_t count,
                     const std::vector<double>& expected) {
  double largest = 0;
  std::vector<float> actual(period);
  for (std::size_t start = 0; start < count; start += period) {
    const std::size_t size = std::min(period, count - start);
    params.read(actual.data(), size * sizeof(float), start * sizeof(float));
    for (std::size_t index = 0; index < size; ++index) {
      const double error = std::abs(actual[index] - expected[index]);
      largest = std::isnan(error) ? HUGE_VAL : std::max(largest, error);
    }
  }
  return largest;
}

}  // namespace

int main(int argc, char** argv) try {
  const auto sizes = gpt2_large_sizes(argc > 1 ? std::stoi(argv[1]) : 36);
  const std::size_t count = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0});
  const auto initial = random_values(1);
  const auto gradient = random_values(2);
  const auto params = repeated_on_gpu(initial, count);
  const auto grads = repeated_on_gpu(gradient, count);
  const auto averages = repeated_on_gpu(std::vector<float>(period), count);
  const auto squares = repeated_on_gpu(std::vector<float>(period), count);

  std::vector<opforge::AdamTensor> tensors;
  for (std::int64_t start = 0; const std::int64_t size : sizes) {
    tensors.push_back({.param = params.data<float>() + start,
                       .grad = grads.data<float>() + start,
                       .exp_avg = averages.data<float>() + start,
                       .exp_avg_sq = squares.data<float>() + start,
                       .count = size});
    start += size;
  }

  auto start = Clock::now();
  const opforge::Builder builder;
  const opforge::FusedAdam adam(builder);
  const opforge::AdamOptions options{.learning_rate = 1e-3, .weight_decay = 0.01};
  const auto run_steps = [&](int how_many) {
    for (int step = 0; step < how_many; ++step) {
      for (auto& tensor : tensors) {
        ++tensor.step;
      }
      adam.step(tensors, options);
    }
    float first = 0;
    params.read(&first, sizeof first);  // Waits for the GPU.
  };

  run_steps(1);
  std::printf("%zu tensors, %zu parameters\n", tensors.size(), count);
  std::printf("first step: %.1f ms, kernels compiled: %d\n", milliseconds_since(start),
              static_cast<int>(builder.compile_count()));

  start = Clock::now();
  run_steps(steps - 1);
  const double step_ms = milliseconds_since(start) / (steps - 1);
  // A step reads four arrays and writes three.
  std::printf("later steps: %.3f ms, %.0f GB/s\n", step_ms,
              7.0 * sizeof(float) * static_cast<double>(count) / step_ms / 1e6);

  std::vector<double> expected(period);
  std::ranges::transform(initial, gradient, expected.begin(), [&](double param, double grad) {
    return reference_param(param, grad, options);
  });
  // Each step rounds a parameter, which stays below 2, by at most 2^-24.
  const double tolerance = steps * 0x1p-24;
  const double error = largest_error(params, count, expected);
  std::printf("largest error against float64: %.2g, allowed %.2g\n", error, tolerance);
  return error <= tolerance ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
