#pragma once

#include "ops/attention/engine.cuh"
#include "ops/attention/masks.cuh"

// With P the weights, which both passes work out again, and dP = dO transpose(V):
//
//   dS = P (dP - dO . O)    dQ = scale dS K    dK = scale transpose(dS) Q    dV = transpose(P) dO
//
// In the two passes each result has one owner, so every run gives the same bits. The keys' pass can
// also do without the other: see fused_backward.cuh.
// Dropout's factor 1 / keep_share is applied to the results.
//
// A step goes in chunks. The first one's P is worked out while dP is multiplied, and each later one
// while the one before is summed.

namespace opforge::attention {

/// Finds the statistics of the lane's two rows, and leaves them for the keys' pass.
template <typename TheEngine>
__device__ void measure_queries(const Arguments& arguments, TheEngine& engine,
                                const Task<Pass::queries>& task, float (&log_sums)[2],
                                float (&deltas)[2]) {
  engine.measure_rows(task, log_sums, deltas);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    log_sums[half] = task.exists(arguments, half) ? log_sums[half] : -minus_infinity();
    const bool has_weights = log_sums[half] != -minus_infinity();
    if (arguments.log_sum_gradients.data != nullptr && has_weights) {
      deltas[half] -= task.of_row(arguments.log_sum_gradients, half);
    }
    deltas[half] = has_weights ? deltas[half] * arguments.keep_share : 0;
    if (task.strip != no_strip && lane_index() % 4 == 0) {
      Statistics& strip = *statistics_at(arguments, *task.place, 0, task.strip);
      const int row = device::fragment_row(0);
      strip.log_sums[row / 2].of[2 * half + row % 2] = log_sums[half];
      strip.deltas[row / 2].of[2 * half + row % 2] = deltas[half];
    }
  }
}

template <typename TheEngine, typename Step, typename Scores>
__device__ void start_when_there(TheEngine& engine, Scores& scores, const Step& step, int operand) {
  engine.await_columns(step, operand);
  engine.start_scores(scores, step, operand);
}

/// Once both are started, waits for the scores and masks them. With `Extras` it also waits for dP,
/// and gives it the dropout and the softcap's slope. Returns what is dropped.
template <bool Extras, typename TheEngine, typename TheMasks, typename Step, typename Scores,
          typename Delta>
__device__ unsigned long long mask_scores(TheEngine& engine, const TheMasks& masks,
                                          const Step& step, Scores& scores, Scores& of_weights,
                                          const Delta& delta_of) {
  const auto ahead = masks.look_ahead(step);
  if constexpr (Extras) {
    engine.template await<0>(scores, of_weights);
    if (masks.has_dropout()) {
      drop(of_weights, ahead.dropped);
    }
  } else {
    engine.template await<1>(scores);
  }
  masks.apply(scores, step, ahead, [&](int element, float slope) {
    const float delta = delta_of(element);
    of_weights[element] = fmaf(of_weights[element] - delta, slope, delta);
  });
  return ahead.dropped;
}

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_queries(const Arguments& arguments, TheEngine& engine,
                                      const Task<Pass::queries>& task) {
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
    start_when_there(engine, scores, step, 0);
    start_when_there(engine, of_weights, step, 1);
    mask_scores<Extras>(engine, masks, step, scores, of_weights,
                        [&](int element) { return deltas[device::row_half(element)]; });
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

template <typename TheEngine, typename Step>
__device__ float statistic_of(const TheEngine& engine, const Step& step, int element,
                              Statistics::Four (Statistics::*which)[4]) {
  return spread<Fragment<strip_size>>(engine, step, element / 8 * 8, which)[element % 8];
}

/// A key that is ignored has no weight, so its dV is 0. If its V is NaN, so is its dK until now.
template <int Size>
__device__ void clear_ignored(Fragment<Size>& of_keys, const Fragment<Size>& of_values) {
  float weights[2] = {};
#pragma unroll
  for (int element = 0; element < of_values.size; ++element) {
    weights[device::row_half(element)] += fabsf(of_values[element]);
  }
  const bool is_ignored[2] = {device::row_sum(weights[0]) == 0, device::row_sum(weights[1]) == 0};
#pragma unroll
  for (int element = 0; element < of_keys.size; ++element) {
    of_keys[element] =
        is_ignored[device::row_half(element)] && isnan(of_keys[element]) ? 0 : of_keys[element];
  }
}

/// Turns the scores from `first` to `end` into weights. Some of their log sums were loaded `early`.
template <typename TheEngine, typename Step, typename Scores, typename Early>
__device__ void weigh_by_keys(const Arguments& arguments, const TheEngine& engine, const Step& step,
                              const Early& early, Scores& scores, int first, int end) {
#pragma unroll
  for (int at = first; at < end; ++at) {
    const float log_sum =
        at < Early::size ? early[at] : statistic_of(engine, step, at, &Statistics::log_sums);
    scores[at] =
        weight_of<typename TheEngine::Weight>(scores[at], arguments.scale * log2_e, log_sum);
  }
}

/// Adds a step to dK and dV. Here a fragment's rows are keys, and its columns queries. The fused
/// pass puts a step's dQ off until the next, when the other warpgroup has long shared its dS. So
/// one `is_owed` in all steps but the first.
template <bool Extras, typename TheEngine, typename TheMasks, typename Step, typename Sum>
__device__ void add_step(const Arguments& arguments, TheEngine& engine, const TheMasks& masks,
                         const Step& step, bool is_owed, Sum& of_keys, Sum& of_values) {
  using Weights = TheEngine::Weights;
  constexpr bool is_fused = TheEngine::pass == Pass::fused;
  constexpr int step_size = TheEngine::step_size;
  constexpr int chunks = TheEngine::plan.chunks;
  using Chunk = Fragment<step_size / chunks>;
  using Early = Fragment<(step_size < 64 || Extras ? strip_size : 64)>;
  constexpr int ahead = step_size < 64 ? step_size / 4 : 16;

  Fragment<step_size> scores;
  Fragment<step_size> of_weights;
  start_when_there(engine, scores, step, 0);
  // A load from shared memory waits for the products before it, so this one goes ahead of dP.
  const auto early = spread<Early>(engine, step, 0, &Statistics::log_sums);
  start_when_there(engine, of_weights, step, 1);
  const auto dropped = mask_scores<Extras>(
      engine, masks, step, scores, of_weights,
      [&](int element) { return statistic_of(engine, step, element, &Statistics::deltas); });
  weigh_by_keys(arguments, engine, step, early, scores, 0, ahead);
  engine.settle(scores);
  engine.template await<0>(of_weights);

  Fragment<piece_side> piece;
  Weights narrow_weights[chunks];
  Weights narrow_gradients[chunks];
#pragma unroll
  for (int index = 0; index < chunks; ++index) {
    const int first = index * Chunk::size;
    const auto deltas = spread<Chunk>(engine, step, first, &Statistics::deltas);
    weigh_by_keys(arguments, engine, step, early, scores, max(first, ahead), first + Chunk::size);
    Chunk weights;
    Chunk gradients;
#pragma unroll
    for (int at = 0; at < Chunk::size; ++at) {
      weights[at] = scores[first + at];
      gradients[at] = weights[at] * (of_weights[first + at] - deltas[at]);
    }
    narrow_gradients[index] = Weights(gradients);
    if (masks.has_dropout()) {
      drop(weights, dropped >> first);
    }
    narrow_weights[index] = Weights(weights);
    if constexpr (is_fused) {
      engine.share(narrow_gradients[index], index);
      if (index == chunks - 1) {
        engine.start_piece(piece, is_owed);
      }
    }
    engine.start_sum(of_values, narrow_weights[index], step, 1, index);
    engine.start_sum(of_keys, narrow_gradients[index], step, 0, index);
  }
  if constexpr (is_fused) {
    engine.end_sharing();
    engine.template await<2>(piece);
    if (is_owed) {
      engine.send(piece);
    }
  }
  engine.template await<0>(of_keys, of_values, narrow_gradients, narrow_weights);
  engine.release(step, 0);
  engine.release(step, 1);
}

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void differentiate_keys(const Arguments& arguments, TheEngine& engine,
                                   const Task<TheEngine::pass>& task) {
  const Masks<T, TheEngine::pass, TheEngine::step_size, Extras> masks(arguments, task);
  Fragment<Width / TheEngine::plan.parts> of_keys{};
  Fragment<Width / TheEngine::plan.parts> of_values{};
  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (engine.has_work_in(step)) {
      add_step<Extras>(arguments, engine, masks, step, left < task.steps, of_keys, of_values);
    } else {
      engine.skip(step);
    }
  }
  if constexpr (TheEngine::pass == Pass::fused) {
    if (task.steps > 0) {
      Fragment<piece_side> piece;
      engine.start_piece(piece, true);
      engine.template await<0>(piece);
      engine.send(piece);
    }
  } else if (arguments.has_ignored_keys) {
    clear_ignored(of_keys, of_values);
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
  Engine<T, Pass::queries, Width>::run(arguments, [&](auto& engine, const auto& task) {
    differentiate_queries<T, Width, Extras>(arguments, engine, task);
  });
}

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__((Engine<T, Pass::keys, Width>::plan.threads), 1)
    backward_keys(const OPFORGE_IN_PLACE Arguments arguments) {
  Engine<T, Pass::keys, Width>::run(arguments, [&](auto& engine, const auto& task) {
    differentiate_keys<T, Width, Extras>(arguments, engine, task);
  });
}

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::queries>::plan.threads), 1)
    wide_backward_queries(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::queries>::run(arguments, [&](auto& engine, const auto& task) {
    differentiate_queries<T, wide_part, true>(arguments, engine, task);
  });
}

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::keys>::plan.threads), 1)
    wide_backward_keys(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::keys>::run(arguments, [&](auto& engine, const auto& task) {
    differentiate_keys<T, wide_part, true>(arguments, engine, task);
  });
}

}  // namespace opforge::attention
