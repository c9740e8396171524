#pragma once

#include "ops/norm/weight_sums.cuh"

// RMSNorm, and LayerNorm, which `Centres` each row first.

namespace opforge::norm {

template <typename T, bool Centres, bool Whole>
__global__ void __launch_bounds__(most_threads, 1) forward(const ForwardArguments arguments) {
  for (Team<T, Whole> team(arguments.problem); !team.is_done(); team.advance()) {
    const auto input = team.row_of(arguments.input);
    const auto values_at = team.kept([&](int column) {
      Floats values = input.load(column);
      add_to(values, team.row_of(arguments.residual).load(column));
      // The backward pass will see the sum rounded.
      return device::Vector<T>::rounded(values);
    });
    // One row alone is too little in flight. With two, a prefetch only slows the loads.
    if (arguments.residual == nullptr) {
      team.sweep(
          [&](int column, int /*vector*/) { team.next_row_of(arguments.input).prefetch(column); });
    }

    float mean[1] = {};
    if constexpr (Centres) {
      team.sweep(
          [&](int column, int vector) { mean[0] += total(values_at(column, vector).widened()); });
      team.average(mean);
    }
    // The deviation is taken from the mean, so that a large mean cannot spoil it.
    float variance[1] = {};
    team.sweep([&](int column, int vector) {
      const Floats values = values_at(column, vector).widened();
      variance[0] += total(each([&](int at) {
        const float deviation = !Centres || input.has(column, at) ? values[at] - mean[0] : 0;
        return deviation * deviation;
      }));
    });
    team.average(variance);
    const float inverse_deviation = rsqrtf(variance[0] + arguments.epsilon);
    if (threadIdx.x == 0 && team.has_row() && arguments.moments != nullptr) {
      arguments.moments[team.index()] = {mean[0], inverse_deviation};
    }

    team.sweep([&](int column, int vector) {
      const Floats values = values_at(column, vector).widened();
      const Floats weights = team.weights(column);
      Floats results =
          each([&](int at) { return (values[at] - mean[0]) * inverse_deviation * weights[at]; });
      if constexpr (Centres) {
        add_to(results, team.parameters(arguments.bias, column));
      }
      team.row_of(arguments.sum).store(column, values);
      team.row_of(arguments.output).store(column, results);
    });
  }
}

/// With n the normalised input and g the gradient times the weight, the input's gradient is
/// (g - mean(g) - n mean(g n)) / deviation. RMSNorm has no mean(g).
template <typename T, bool Centres, bool Whole>
__global__ void __launch_bounds__(most_threads, 1) backward(const BackwardArguments arguments) {
  Team<T, Whole> team(arguments.problem);
  WeightSums of_weight(team, arguments.partials[0], arguments.problem.width);
  WeightSums of_bias(team, arguments.partials[1], arguments.problem.width);
  for (; !team.is_done(); team.advance()) {
    const Moments moments = team.has_row() ? arguments.moments[team.index()] : Moments{};
    const auto normal_at = [&](int column) {
      const Floats values = team.row_of(arguments.normalized).load(column);
      return each([&](int at) {
        return (values[at] - (Centres ? moments.mean : 0)) * moments.inverse_deviation;
      });
    };

    float means[Centres ? 2 : 1] = {};
    team.sweep([&](int column, int vector) {
      const Floats gradient = team.row_of(arguments.of_output).load(column);
      const Floats normal = normal_at(column);
      const Floats products = each([&](int at) { return gradient[at] * normal[at]; });
      const Floats weights = team.weights(column);
      of_weight.add(column, vector, products);
      means[0] += total(each([&](int at) { return products[at] * weights[at]; }));
      if constexpr (Centres) {
        of_bias.add(column, vector, gradient);
        means[1] += total(each([&](int at) { return gradient[at] * weights[at]; }));
      }
    });
    team.average(means);

    // The sums leave no registers for the row, so it is read again, from the L1 cache.
    team.sweep([&](int column, int /*vector*/) {
      const Floats bypass = team.row_of(arguments.of_sum).load(column);
      const Floats gradient = team.row_of(arguments.of_output).load(column);
      const Floats normal = normal_at(column);
      const Floats weights = team.weights(column);
      team.row_of(arguments.of_input).store(column, each([&](int at) {
                                              float slope = gradient[at] * weights[at] -
                                                            normal[at] * means[0];
                                              if constexpr (Centres) {
                                                slope -= means[1];
                                              }
                                              return slope * moments.inverse_deviation + bypass[at];
                                            }));
    });
  }
  of_weight.write();
  if constexpr (Centres) {
    of_bias.write();
  }
}

}  // namespace opforge::norm
