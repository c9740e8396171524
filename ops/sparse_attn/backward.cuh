#pragma once

#include "ops/sparse_attn/engine.cuh"
#include "ops/sparse_attn/masks.cuh"

// With P the weights, which both passes work out again, and dP = dO transpose(V):
//
//   dS = P (dP - dO . O)    dQ = scale dS K    dK = scale transpose(dS) Q    dV = transpose(P) dO
//
// Each result has one owner, so nothing is added atomically and every run gives the same bits.
// Dropout's factor 1 / keep_share is applied to the results.

namespace opforge::attention {

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_queries(const Arguments& arguments, TheEngine& engine,
                                      const Task& task) {
  constexpr int step_size = TheEngine::step_size;
  const Masks<T, Pass::queries, step_size, Extras> masks(arguments, task);
  const float scale = arguments.scale * log2_e;
  Statistics statistics[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    statistics[half] =
        arguments
            .statistics[static_cast<long long>(task.plane(arguments)) * arguments.padded_queries +
                        min(task.row(half), arguments.padded_queries - 1)];
  }
  Fragment<Width> result{};

  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (!engine.has_work_in(step)) {
      engine.skip(step);
      continue;
    }
    Fragment<step_size> weights;
    Fragment<step_size> gradients;
    engine.start_scores(weights, step, 0);
    engine.start_scores(gradients, step, 1);
    engine.template await<1>(weights);
    masks.apply(weights, step);
#pragma unroll
    for (int element = 0; element < weights.size; ++element) {
      weights[element] =
          power_of_two(weights[element] * scale - statistics[device::row_half(element)].log_sum);
    }
    engine.settle(weights);
    engine.template await<0>(gradients);
    engine.release(step, 1);
    if (masks.has_dropout()) {
      masks.drop(gradients, masks.dropped(step));
    }
#pragma unroll
    for (int element = 0; element < weights.size; ++element) {
      gradients[element] =
          weights[element] * (gradients[element] - statistics[device::row_half(element)].delta);
    }
    if (Extras && arguments.score_gradients != nullptr) {
      masks.store(gradients, step);
    }
    typename TheEngine::Weights narrow(gradients);
    engine.start_sum(result, narrow, step, 0);
    engine.template await<0>(result, narrow);
    engine.release(step, 0);
  }
  engine.release_rows();
  const float factor = __fdividef(arguments.scale, arguments.keep_share);
  store_result<T>(arguments, task, 0, result, {factor, factor});
}

/// Here a fragment's rows are keys, and its columns queries.
template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_keys(const Arguments& arguments, TheEngine& engine,
                                   const Task& task) {
  using Weights = TheEngine::Weights;
  constexpr int step_size = TheEngine::step_size;
  const Masks<T, Pass::keys, step_size, Extras> masks(arguments, task);
  const float scale = arguments.scale * log2_e;
  Fragment<Width / TheEngine::plan.parts> of_keys{};
  Fragment<Width / TheEngine::plan.parts> of_values{};

  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (!engine.has_work_in(step)) {
      engine.skip(step);
      continue;
    }
    Fragment<step_size> weights;
    Fragment<step_size> gradients;
    engine.start_scores(weights, step, 0);
    engine.start_scores(gradients, step, 1);
    const unsigned long long dropped = masks.has_dropout() ? masks.dropped(step) : 0;
    engine.template await<1>(weights);
    masks.apply(weights, step);
#pragma unroll
    for (int element = 0; element < weights.size; ++element) {
      const float log_sum = engine.statistics(step, element / 4 * 4).of[element % 2].log_sum;
      weights[element] = power_of_two(weights[element] * scale - log_sum);
    }
    engine.settle(weights);
    engine.template await<0>(gradients);
    if (masks.has_dropout()) {
      masks.drop(gradients, dropped);
    }
#pragma unroll
    for (int element = 0; element < weights.size; ++element) {
      const float delta = engine.statistics(step, element / 4 * 4).of[element % 2].delta;
      gradients[element] = weights[element] * (gradients[element] - delta);
    }
    Weights narrow_gradients(gradients);
    if (masks.has_dropout()) {
      masks.drop(weights, dropped);
    }
    Weights narrow_weights(weights);
    engine.start_sum(of_keys, narrow_gradients, step, 0);
    engine.start_sum(of_values, narrow_weights, step, 1);
    engine.template await<0>(of_keys, of_values, narrow_gradients, narrow_weights);
    engine.release(step, 0);
    engine.release(step, 1);
  }
  engine.release_rows();
  const float factor = __fdividef(1, arguments.keep_share);
  store_result<T>(arguments, task, 0, of_keys,
                  {arguments.scale * factor, arguments.scale * factor});
  store_result<T>(arguments, task, 1, of_values, {factor, factor});
}

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__((Engine<T, Pass::queries, Width>::plan.threads), 1)
    backward_queries(const OPFORGE_IN_PLACE Arguments arguments) {
  Engine<T, Pass::queries, Width>::run(arguments, [&](auto& engine, const Task& task) {
    differentiate_queries<T, Width, Extras>(arguments, engine, task);
  });
}

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__((Engine<T, Pass::keys, Width>::plan.threads), 1)
    backward_keys(const OPFORGE_IN_PLACE Arguments arguments) {
  Engine<T, Pass::keys, Width>::run(arguments, [&](auto& engine, const Task& task) {
    differentiate_keys<T, Width, Extras>(arguments, engine, task);
  });
}

}  // namespace opforge::attention
