#pragma once

#include "ops/attention/engine.cuh"
#include "ops/attention/masks.cuh"

// With P the weights, which both passes work out again, and dP = dO transpose(V):
//
//   dS = P (dP - dO . O)    dQ = scale dS K    dK = scale transpose(dS) Q    dV = transpose(P) dO
//
// Each result has one owner, so nothing is added atomically and every run gives the same bits.
// Dropout's factor 1 / keep_share is applied to the results.
//
// A step goes in chunks. The first one's P is worked out while dP is multiplied, and each later one
// while the one before is summed.

namespace opforge::attention {

/// Finds the statistics of the lane's two rows, and leaves them for the keys' pass.
template <typename TheEngine>
__device__ void measure_queries(const Arguments& arguments, TheEngine& engine, const Task& task,
                                float (&log_sums)[2], float (&deltas)[2]) {
  engine.measure_rows(task, log_sums, deltas);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool exists = task.row(half) < arguments.row_length;
    log_sums[half] = exists ? log_sums[half] : -minus_infinity();
    deltas[half] = exists ? deltas[half] * arguments.keep_share : 0;
    if (task.strip != no_strip && lane_index() % 4 == 0) {
      Statistics& strip =
          arguments.statistics[task.first_query(arguments) / strip_size + task.strip];
      const int row = device::fragment_row(0);
      strip.log_sums[row / 2].of[2 * half + row % 2] = log_sums[half];
      strip.deltas[row / 2].of[2 * half + row % 2] = deltas[half];
    }
  }
}

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_queries(const Arguments& arguments, TheEngine& engine,
                                      const Task& task) {
  constexpr int step_size = TheEngine::step_size;
  constexpr int chunks = TheEngine::plan.chunks;
  using Chunk = Fragment<step_size / chunks>;
  const Masks<T, Pass::queries, step_size, Extras> masks(arguments, task);
  const float scale = arguments.scale * log2_e;
  float log_sums[2];
  float deltas[2];
  measure_queries(arguments, engine, task, log_sums, deltas);
  Fragment<Width> result{};

  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (!engine.has_work_in(step)) {
      engine.skip(step);
      continue;
    }
    Fragment<step_size> scores;
    Fragment<step_size> of_weights;
    engine.start_scores(scores, step, 0);
    engine.start_scores(of_weights, step, 1);
    const auto ahead = masks.look_ahead(step);
    engine.template await<1>(scores);
    masks.apply(scores, step, ahead);
    typename TheEngine::Weights narrow[chunks];
#pragma unroll
    for (int index = 0; index < chunks; ++index) {
      const int first = index * Chunk::size;
      Chunk chunk;
#pragma unroll
      for (int at = 0; at < Chunk::size; ++at) {
        chunk[at] = weight_of<typename TheEngine::Weight>(scores[first + at], scale,
                                                          log_sums[device::row_half(at)]);
      }
      if (index == 0) {
        engine.settle(chunk);
        engine.template await<0>(of_weights);
        engine.release(step, 1);
        if (masks.has_dropout()) {
          drop(of_weights, ahead.dropped);
        }
      }
#pragma unroll
      for (int at = 0; at < Chunk::size; ++at) {
        chunk[at] *= of_weights[first + at] - deltas[device::row_half(at)];
      }
      if (Extras && arguments.score_gradients != nullptr) {
        masks.store(chunk, first, step);
      }
      narrow[index] = typename TheEngine::Weights(chunk);
      engine.start_sum(result, narrow[index], step, 0, index);
    }
    engine.template await<0>(result, narrow);
    engine.release(step, 0);
  }
  const float factor = __fdividef(arguments.scale, arguments.keep_share);
  result.scale({factor, factor});
  engine.store(task, 0, result);
}

/// One of the statistics, for each element of a chunk of the keys' pass.
template <typename Chunk, typename TheEngine, typename Step>
__device__ Chunk spread(const TheEngine& engine, const Step& step, int first,
                        Statistics::Four (Statistics::*which)[4]) {
  Chunk chunk;
#pragma unroll
  for (int at = 0; at < Chunk::size; at += 8) {
    const Statistics::Four four =
        (engine.statistics(step, (first + at) / 8).*which)[lane_index() % 4];
#pragma unroll
    for (int element = 0; element < 8; ++element) {
      chunk[at + element] = four.of[element / 4 * 2 + element % 2];
    }
  }
  return chunk;
}

/// Here a fragment's rows are keys, and its columns queries.
template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_keys(const Arguments& arguments, TheEngine& engine,
                                   const Task& task) {
  using Weights = TheEngine::Weights;
  constexpr int step_size = TheEngine::step_size;
  constexpr int chunks = TheEngine::plan.chunks;
  using Chunk = Fragment<step_size / chunks>;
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
    Fragment<step_size> scores;
    Fragment<step_size> of_weights;
    engine.start_scores(scores, step, 0);
    engine.start_scores(of_weights, step, 1);
    const auto ahead = masks.look_ahead(step);
    engine.template await<1>(scores);
    masks.apply(scores, step, ahead);
    Weights narrow_weights[chunks];
    Weights narrow_gradients[chunks];
#pragma unroll
    for (int index = 0; index < chunks; ++index) {
      const int first = index * Chunk::size;
      auto weights = spread<Chunk>(engine, step, first, &Statistics::log_sums);
#pragma unroll
      for (int at = 0; at < Chunk::size; ++at) {
        weights[at] = weight_of<typename TheEngine::Weight>(scores[first + at], scale, weights[at]);
      }
      if (index == 0) {
        engine.settle(weights);
        engine.template await<0>(of_weights);
        if (masks.has_dropout()) {
          drop(of_weights, ahead.dropped);
        }
      }
      auto gradients = spread<Chunk>(engine, step, first, &Statistics::deltas);
#pragma unroll
      for (int at = 0; at < Chunk::size; ++at) {
        gradients[at] = weights[at] * (of_weights[first + at] - gradients[at]);
      }
      narrow_gradients[index] = Weights(gradients);
      if (masks.has_dropout()) {
        drop(weights, ahead.dropped >> first);
      }
      narrow_weights[index] = Weights(weights);
      engine.start_sum(of_keys, narrow_gradients[index], step, 0, index);
      engine.start_sum(of_values, narrow_weights[index], step, 1, index);
    }
    engine.template await<0>(of_keys, of_values, narrow_gradients, narrow_weights);
    engine.release(step, 0);
    engine.release(step, 1);
  }
  const float factor = Extras ? __fdividef(1, arguments.keep_share) : 1;
  of_keys.scale({arguments.scale * factor, arguments.scale * factor});
  of_values.scale({factor, factor});
  engine.store(task, 0, of_keys);
  engine.store(task, 1, of_values);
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

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::queries>::plan.threads), 1)
    wide_backward_queries(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::queries>::run(arguments, [&](auto& engine, const Task& task) {
    differentiate_queries<T, wide_part, true>(arguments, engine, task);
  });
}

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::keys>::plan.threads), 1)
    wide_backward_keys(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::keys>::run(arguments, [&](auto& engine, const Task& task) {
    differentiate_keys<T, wide_part, true>(arguments, engine, task);
  });
}

}  // namespace opforge::attention
