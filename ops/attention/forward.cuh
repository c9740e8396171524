#pragma once

#include "ops/attention/engine.cuh"
#include "ops/attention/masks.cuh"

namespace opforge::attention {

/// The softmax of a lane's two rows, over scores that come a step at a time.
template <typename Weight>
class OnlineSoftmax {
 public:
  __device__ explicit OnlineSoftmax(const Arguments& arguments)
      : arguments_(arguments), scale_(arguments.scale * log2_e) {}

  /// Turns scores into weights, relative to a base near the largest score so far. If that moves,
  /// whatever was summed with the earlier weights must be given to `correct`.
  template <int Step>
  __device__ void absorb(Fragment<Step>& scores) {
    // Four chains of comparisons do not wait for each other.
    float largest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int element = 4; element < scores.size; ++element) {
      largest[element % 4] = fmaxf(largest[element % 4], scores[element]);
    }
    const float own[2] = {fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])};
    moved_ = __any_sync(all_lanes, (own[0] > limit_[0]) | (own[1] > limit_[1]));
    if (moved_) {
      follow(own[0], 0);
      follow(own[1], 1);
    }
#pragma unroll
    for (int element = 0; element < scores.size; ++element) {
      scores[element] =
          weight_of<Weight>(scores[element], scale_, base_[device::row_half(element)]);
      sum_[device::row_half(element)] += scores[element];
    }
  }

  template <int Size>
  __device__ void correct(Fragment<Size>& output) const {
    if (moved_) {
      output.scale(correction_);
    }
  }

  /// The sum of a row's weights, over all its lanes.
  [[nodiscard]] __device__ float total(int half) const { return device::row_sum(sum_[half]); }
  [[nodiscard]] __device__ float log_sum(int half, float total) const {
    return total == 0 ? -minus_infinity() : base_[half] + __log2f(total);
  }

  /// What to divide a row's output by, whose weights were rounded for the product. Large scores
  /// mostly give one key all the weight. Unless its rounding is undone, O is not quite that key's
  /// value, and the backward pass multiplies the difference by the large K and Q.
  [[nodiscard]] __device__ float divisor(int half, float total) const {
    if (sizeof(Weight) == 4 || !is_large(base_[half])) {
      return total;
    }
    const float top = weight_of<Weight>(limit_[half], scale_, base_[half]);
    return total * __fdividef(device::to_float(device::from_float<Weight>(top)), top);
  }

 private:
  __device__ static bool is_large(float base) { return fabsf(base) > 128; }

  /// Weights up to 2^8 lose nothing, even in fp16, so the base seldom has to follow. A large one
  /// follows every rise, which leaves the row's largest score in the limit.
  __device__ void follow(float own_largest, int half) {
    const float largest = device::row_max(own_largest);
    const bool follows = largest > limit_[half];
    const float wanted = __fmul_rn(largest, scale_);
    const float slack = is_large(wanted) ? 0 : 8 / log2_e;
    // A row with no key so far has nothing to correct.
    correction_[half] = follows ? power_of_two(fminf(base_[half] - wanted, 0)) : 1;
    base_[half] = follows ? wanted : base_[half];
    limit_[half] = follows ? fmaf(slack, arguments_.inverse_scale, largest) : limit_[half];
    sum_[half] *= correction_[half];
  }

  const Arguments& arguments_;
  float scale_;
  /// Scaled, and in base 2. A row's first key sets it, and a score over the limit moves it.
  float base_[2] = {};
  /// Not scaled.
  float limit_[2] = {minus_infinity(), minus_infinity()};
  float sum_[2] = {};
  float correction_[2] = {};
  bool moved_ = false;
};

template <typename T, int Width, bool Extras, typename TheEngine>
__device__ void attend(const Arguments& arguments, TheEngine& engine, const Task& task) {
  using Weights = TheEngine::Weights;
  const Masks<T, Pass::forward, TheEngine::step_size, Extras> masks(arguments, task);
  OnlineSoftmax<typename TheEngine::Weight> softmax(arguments);
  Fragment<Width> output{};
  Fragment<TheEngine::step_size> scores;
  const auto weigh = [&](const auto& step, const auto& ahead) {
    engine.release(step, 0);
    masks.apply(scores, step, ahead);
    softmax.absorb(scores);
    if (masks.has_dropout()) {
      drop(scores, ahead.dropped);
    }
  };

  // The second product of a step is put off until the next step's first has started, so that it
  // runs during that one's softmax.
  // Up to 12.8, ptxas runs the products one at a time if this is not initialised.
  Weights weights{};
  typename TheEngine::Step last{};
  bool is_owed = false;
  const auto add_owed = [&] {
    if (is_owed) {
      engine.start_sum(output, weights, last, 1, 0);
      engine.template await<0>(output, weights);
      engine.release(last, 1);
    }
    is_owed = false;
  };
  for (int left = task.steps; left > 0; --left) {
    const auto step = engine.next_step();
    if (!engine.has_work_in(step)) {
      add_owed();
      engine.skip(step);
      continue;
    }
    if (TheEngine::overlaps && is_owed) {
      engine.start_scores(scores, step, 0);
      engine.start_sum(output, weights, last, 1, 0);
      const auto ahead = masks.look_ahead(step);
      engine.template await<1>(scores);
      weigh(step, ahead);
      engine.settle(scores);
      engine.template await<0>(output, weights);
      engine.release(last, 1);
    } else {
      engine.start_scores(scores, step, 0);
      const auto ahead = masks.look_ahead(step);
      engine.template await<0>(scores);
      weigh(step, ahead);
    }
    softmax.correct(output);
    weights = Weights(scores);
    last = step;
    is_owed = true;
    if constexpr (!TheEngine::overlaps) {
      add_owed();
    }
  }
  add_owed();

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = softmax.total(half);
    const float divisor = softmax.divisor(half, total);
    factors[half] = divisor > 0 ? __fdividef(1, divisor * arguments.keep_share) : 0;
    if (task.strip != no_strip && lane_index() % 4 == 0) {
      arguments.log_sums[task.first_query(arguments) + task.row(half)] =
          softmax.log_sum(half, total);
    }
  }
  output.scale(factors);
  engine.store(task, 0, output);
}

template <typename T, int Width, bool Extras>
__global__ void __launch_bounds__((Engine<T, Pass::forward, Width>::plan.threads), 1)
    forward(const OPFORGE_IN_PLACE Arguments arguments) {
  Engine<T, Pass::forward, Width>::run(arguments, [&](auto& engine, const Task& task) {
    attend<T, Width, Extras>(arguments, engine, task);
  });
}

template <typename T>
__global__ void __launch_bounds__((WideEngine<T, Pass::forward>::plan.threads), 1)
    wide_forward(const OPFORGE_IN_PLACE Arguments arguments) {
  WideEngine<T, Pass::forward>::run(arguments, [&](auto& engine, const Task& task) {
    attend<T, wide_part, true>(arguments, engine, task);
  });
}

}  // namespace opforge::attention
