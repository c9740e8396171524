#pragma once

#include "ops/attention/masks.cuh"
#include "ops/attention/online_softmax.cuh"

namespace opforge::attention {

/// Returns O over the task's columns, and gives its rows' log sums.
template <typename T, int Width, bool Extras, typename TheEngine>
__device__ Fragment<Width> attend(const Arguments& arguments, TheEngine& engine,
                                  const Task<TheEngine::pass>& task, float (&log_sums)[2]) {
  using Weights = TheEngine::Weights;
  using Scores = Fragment<TheEngine::step_size>;
  const Masks<T, TheEngine::pass, TheEngine::step_size, Extras> masks(arguments, task);
  OnlineSoftmax<typename TheEngine::Weight> softmax(arguments);
  Fragment<Width> output{};

  // A step's sum is left running while the next step is found and its scores are started.
  typename TheEngine::Step last{};
  bool is_summing = false;
  const auto end_sum = [&] {
    if (is_summing) {
      engine.release(last, 1);
    }
    is_summing = false;
  };
  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (!engine.has_work_in(step)) [[unlikely]] {
      engine.template await<0>(output);
      end_sum();
      engine.skip(step);
      continue;
    }
    Scores scores;
    engine.await_columns(step, 0);
    engine.start_scores(scores, step, 0);
    const auto ahead = masks.look_ahead(step);
    engine.await_columns(step, 1);
    engine.template await<0>(scores, output);
    end_sum();
    engine.release(step, 0);
    masks.apply(scores, step, ahead, [](int /*element*/, float /*slope*/) {});
    Weights weights;
    softmax.weigh(scores, output, [&](Scores& wide) {
      if (masks.has_dropout()) {
        drop(wide, ahead.dropped);
      }
      weights = Weights(wide);
      engine.pin(weights);
    });
    engine.start_sum(output, weights, step, 1, 0);
    last = step;
    is_summing = true;
  }
  engine.template await<0>(output);
  end_sum();

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = softmax.total(half);
    const float divisor = softmax.divisor(half, total);
    factors[half] = divisor > 0 ? __fdividef(1, divisor * arguments.keep_share) : 0;
    log_sums[half] = softmax.log_sum(half, total);
    if constexpr (TheEngine::pass == Pass::forward) {
      factors[half] *=
          task.place->is_padding ? 1 : add_sink(arguments, task.place->head, log_sums[half]);
    }
  }
  output.scale(factors);
  return output;
}

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void attend_and_store(const Arguments& arguments, TheEngine& engine,
                                 const Task<Pass::forward>& task) {
  float log_sums[2];
  const Fragment<Width> output = attend<T, Width, Extras>(arguments, engine, task, log_sums);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (task.strip != no_strip && lane_index() % 4 == 0) {
      arguments.log_sums[task.place->first_query + task.row(half)] = as_saved(log_sums[half]);
      if (arguments.natural_log_sums.data != nullptr && task.exists(arguments, half)) {
        task.of_row(arguments.natural_log_sums, half) = natural(arguments, log_sums[half]);
      }
    }
  }
  engine.store(task, 0, output);
}

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__((Engine<T, Pass::forward, Width>::plan.threads), 1)
    forward(const OPFORGE_IN_PLACE Arguments arguments) {
  Engine<T, Pass::forward, Width>::run(arguments, [&](auto& engine, const auto& task) {
    attend_and_store<T, Width, Extras>(arguments, engine, task);
  });
}

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::forward>::plan.threads), 1)
    wide_forward(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::forward>::run(arguments, [&](auto& engine, const auto& task) {
    attend_and_store<T, wide_part, true>(arguments, engine, task);
  });
}

}  // namespace opforge::attention
