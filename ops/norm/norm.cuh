#pragma once

#include "ops/norm/weight_sums.cuh"

// RMSNorm, and LayerNorm, which `Centres` each row first.

namespace opforge::norm {

template <typename T, bool Centres, bool Whole>
__global__ void __launch_bounds__(most_threads, 1) forward(const ForwardArguments arguments) {
  for (Team<T, plain_way(Whole)> team(arguments.problem); !team.is_done(); team.advance()) {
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
      const Floats deviations = each([&](int at) {
        return !Centres || Whole || input.has(column, at) ? values[at] - mean[0] : 0;
      });
      variance[0] += !Centres || input.has(column) ? dot(deviations, deviations) : 0;
    });
    team.template average<1>(variance);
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
template <typename T, bool Centres, Way TheWay>
__device__ void differentiate(const BackwardArguments& arguments) {
  Team<T, TheWay> team(arguments.problem);
  WeightSums of_weight(team, arguments.partials[0]);
  WeightSums of_bias(team, arguments.partials[1]);
  const void* const matrices[] = {arguments.normalized, arguments.of_output, arguments.of_sum};
  const RowFeed feed(team, matrices);
  for (; !team.is_done(); team.advance()) {
    const Moments moments = team.has_row() ? arguments.moments[team.index()] : Moments{};
    if (team.index(1) < arguments.problem.rows) {
      device::prefetch(arguments.moments + team.index(1));
    }
    feed.await();
    const auto centred_at = [&](int column) {
      const Floats values = feed.row(0).load(column);
      return each([&](int at) { return values[at] - (Centres ? moments.mean : 0); });
    };

    float means[Centres ? 2 : 1] = {};
    team.sweep([&](int column, int vector) {
      const Floats gradient = feed.row(1).load(column);
      const Floats centred = centred_at(column);
      const Floats weights = team.weights(column);
      const Floats normal = each([&](int at) { return centred[at] * moments.inverse_deviation; });
      const Floats weighted = each([&](int at) { return gradient[at] * weights[at]; });
      of_weight.add(column, vector, each([&](int at) { return gradient[at] * normal[at]; }));
      means[0] += dot(weighted, normal);
      if constexpr (Centres) {
        of_bias.add(column, vector, gradient);
        means[1] += total(weighted);
      }
    });
    team.average(means);

    const float slope = means[0] * moments.inverse_deviation;
    const float shift = Centres ? means[sizeof means / sizeof(float) - 1] : 0;
    // The sums leave no registers for the row, so it is read again.
    team.sweep([&](int column, int /*vector*/) {
      const Floats bypass = feed.row(2).load(column);
      const Floats gradient = feed.row(1).load(column);
      const Floats centred = centred_at(column);
      const Floats weights = team.weights(column);
      const Floats results = each([&](int at) {
        const float rest = gradient[at] * weights[at] - (centred[at] * slope + shift);
        return rest * moments.inverse_deviation + bypass[at];
      });
      team.row_of(arguments.of_input).store(column, results);
    });
    feed.release();
  }
  of_weight.write();
  if constexpr (Centres) {
    of_bias.write();
  }
}

template <typename T, bool Centres, bool Whole>
__global__ void __launch_bounds__(most_threads, 1) backward(const BackwardArguments arguments) {
  // Index arithmetic and branches would bound one loop that served both ways.
  if constexpr (OPFORGE_HAS_TMA && Whole) {
    if (arguments.is_staged) {
      differentiate<T, Centres, Way::staged>(arguments);
      return;
    }
  }
  differentiate<T, Centres, plain_way(Whole)>(arguments);
}

}  // namespace opforge::norm
