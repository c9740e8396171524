#include "ops/host/self_check.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "builder/probe/devices.hpp"
#include "ops/transformer/launcher.hpp"
#include "ops/transformer/memory.hpp"
#include "ops/transformer/validation.hpp"

// The output is compared with float64 element by element. Each gradient is compared along a random
// direction, with the slope that the float64 layer has there.

namespace opforge::internal {
namespace {

constexpr int length = 21;
constexpr int hidden = 48;
constexpr int heads = 2;
constexpr int intermediate = 200;
static_assert(hidden * intermediate <= SampleArray::size);

using Values = std::vector<double>;
/// The twelve parameters, and then the input.
using Inputs = std::vector<Values>;
constexpr int input_index = 12;

/// The weight is `inputs[index]`, and the bias the next.
Values linear(const Values& x, const Inputs& inputs, int index) {
  const Values& bias = inputs[index + 1];
  const std::size_t width = x.size() / length;
  Values y;
  for (auto row = x.begin(); row != x.end(); row += width) {
    for (std::size_t output = 0; output < bias.size(); ++output) {
      y.push_back(std::inner_product(row, row + width, inputs[index].begin() + output * width,
                                     bias[output]));
    }
  }
  return y;
}

Values normalised(Values x, const Inputs& inputs, int index) {
  for (auto row = x.begin(); row != x.end(); row += hidden) {
    const double mean = std::accumulate(row, row + hidden, 0.0) / hidden;
    const double variance = std::inner_product(row, row + hidden, row, 0.0) / hidden - mean * mean;
    for (int at = 0; at < hidden; ++at) {
      row[at] = (row[at] - mean) / std::sqrt(variance) * inputs[index][at] + inputs[index + 1][at];
    }
  }
  return x;
}

Values attended(const Values& qkv) {
  constexpr int size = hidden / heads;
  Values context;
  for (int query = 0; query < length; ++query) {
    for (int head = 0; head < heads; ++head) {
      const auto part = [&](int token, int which) {
        return qkv.begin() + (3 * token + which) * hidden + head * size;
      };
      Values mixed(size);
      double total = 0;
      for (int key = 0; key < length; ++key) {
        const double weight =
            std::exp(std::inner_product(part(query, 0), part(query, 0) + size, part(key, 1), 0.0) /
                     std::sqrt(size));
        total += weight;
        for (int at = 0; at < size; ++at) {
          mixed[at] += weight * part(key, 2)[at];
        }
      }
      std::ranges::transform(mixed, std::back_inserter(context),
                             [&](double sum) { return sum / total; });
    }
  }
  return context;
}

Values plus(Values left, const Values& right, double factor = 1) {
  std::ranges::transform(left, right, left.begin(),
                         [&](double a, double b) { return a + factor * b; });
  return left;
}

Values layer(const Inputs& inputs, bool is_pre) {
  const Values& x = inputs[input_index];
  const Values sum = plus(
      x, linear(attended(linear(is_pre ? normalised(x, inputs, 10) : x, inputs, 0)), inputs, 2));
  const Values y = normalised(sum, inputs, 4);
  Values wide = linear(y, inputs, 6);
  for (double& value : wide) {
    value *= (1 + std::erf(value / std::numbers::sqrt2)) / 2;
  }
  const Values out = plus(is_pre ? sum : y, linear(wide, inputs, 8));
  return is_pre ? out : normalised(out, inputs, 10);
}

double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

template <typename Pointer>
LayerWeights<Pointer> weights_in(std::vector<SampleArray>& arrays) {
  const auto at = [&](int index) { return arrays[index].data(); };
  return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10), at(11)};
}

Values first_of(SampleArray& array, std::size_t count) {
  Values values = array.read();
  values.resize(count);
  return values;
}

void check_layer(const LayerLauncher& launcher, DType dtype, bool is_pre, int device) {
  const LayerShape shape{1, length, hidden, heads, intermediate, dtype, is_pre};
  const auto parameters = parameters_of<void*>(shape, {});
  std::vector<SampleArray> arrays;
  std::vector<SampleArray> gradients;
  Inputs inputs;
  for (unsigned index = 0; index <= input_index; ++index) {
    const std::size_t count = index == input_index ? length * hidden : parameters[index].count;
    const double range = index != input_index && count > intermediate ? 0.2 : 1;
    inputs.push_back(first_of(arrays.emplace_back(dtype, device, index, -range, range), count));
    gradients.emplace_back(dtype, device, 20 + index);
  }
  SampleArray output(dtype, device, 40);
  SampleArray of_output(dtype, device, 41);
  const LayerMemory sizes = LayerMemory::for_backward(shape, {}, false);
  const DeviceMemory saved(sizes.saved_bytes, device);
  const DeviceMemory workspace(sizes.workspace_bytes, device);
  const LayerTensors tensors{arrays[input_index].data(), weights_in<const void*>(arrays),
                             saved.data(), workspace.data()};
  const LayerOptions options{.attention = {.device = device}, .exact_gelu = true};
  launcher.forward(shape, tensors, output.data(), options);
  launcher.backward(shape, tensors,
                    {of_output.data(), gradients[input_index].data(), weights_in<void*>(gradients)},
                    options);

  // Some sixteen roundings lie on the way to a gradient, and their errors add as a root.
  const double error = 8 * spacing_at(1, dtype) + 256 * fp32_unit;
  const Values expected = layer(inputs, is_pre);
  const double largest =
      std::abs(std::ranges::max(expected, {}, [](double x) { return std::abs(x); }));
  const Values actual = output.read();
  const char* type = info_of(dtype).name;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    Expected{expected[at], error * largest}.require(actual[at], formatted("the output in {}", type),
                                                    at);
  }
  const Values loss_weights = first_of(of_output, expected.size());
  for (std::size_t index = 0; index <= input_index; ++index) {
    SampleArray random(DType::fp32, std::nullopt, 50 + index);
    const Values direction = first_of(random, inputs[index].size());
    const auto loss_at = [&](double distance) {
      Inputs moved = inputs;
      moved[index] = plus(inputs[index], direction, distance);
      return dot(layer(moved, is_pre), loss_weights);
    };
    constexpr double step = 1e-5;
    const Values gradient = first_of(gradients[index], direction.size());
    Expected{(loss_at(step) - loss_at(-step)) / (2 * step),
             error * std::sqrt(dot(gradient, gradient))}
        .require(dot(gradient, direction), formatted("the slopes in {}", type), index);
  }
}

}  // namespace

void check_transformer(Session& session, int device) {
  const LayerLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    if (info.dtype != DType::bf16 || describe_gpu(device).sm >= 80) {
      check_layer(launcher, info.dtype, true, device);
      check_layer(launcher, info.dtype, false, device);
    }
  }
}

}  // namespace opforge::internal
