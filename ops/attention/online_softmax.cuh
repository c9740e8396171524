#pragma once

#include "ops/attention/engine.cuh"

namespace opforge::attention {

/// The softmax of a lane's two rows, over scores that come a step at a time.
template <typename Weight>
class OnlineSoftmax {
 public:
  __device__ explicit OnlineSoftmax(const Arguments& arguments)
      : scale_(arguments.scale * log2_e) {}

  /// Gives `take` the scores' weights, relative to a base near each row's largest score. If the
  /// base moves, `output` is corrected, and `take` may be called again.
  ///
  /// Looking for the largest score would take a sixth of the time, and it seldom matters. So the
  /// weights are worked out with the old base, and again only if their sum shows that it is too
  /// low.
  template <int Step, int Size, typename Take>
  __device__ void weigh(const Fragment<Step>& scores, Fragment<Size>& output, const Take& take) {
    float sums[2];
#pragma unroll 1
    for (bool looks = is_unsettled_;; looks = true) {
      if (looks) [[unlikely]] {
        follow(scores, output);
      }
      Fragment<Step> weights;
#pragma unroll
      for (int element = 0; element < scores.size; ++element) {
        const int half = device::row_half(element);
        weights[element] = weight_of<Weight>(scores[element], scale_, base_[half]);
        sums[half] = element == 2 * half ? weights[element] : sums[half] + weights[element];
      }
      take(weights);
      if (!__any_sync(all_lanes, fmaxf(sums[0], sums[1]) > highest_sum && !looks)) [[likely]] {
        break;
      }
    }
    sum_[0] += sums[0];
    sum_[1] += sums[1];
  }

  /// The sum of a row's weights, over all its lanes.
  [[nodiscard]] __device__ float total(int half) const { return device::row_sum(sum_[half]); }
  [[nodiscard]] __device__ float log_sum(int half, float total) const {
    return total == 0 ? minus_infinity() : base_[half] + __log2f(total);
  }

  /// What to divide a row's output by, whose weights were rounded for the product. Large scores
  /// mostly give one key all the weight. Unless its rounding is undone, O is not quite that key's
  /// value, and the backward pass multiplies the difference by the large K and Q.
  [[nodiscard]] __device__ float divisor(int half, float total) const {
    if (sizeof(Weight) == 4 || !is_large(base_[half])) {
      return total;
    }
    const float top = weight_of<Weight>(largest_[half], scale_, base_[half]);
    return total * __fdividef(device::to_float(device::from_float<Weight>(top)), top);
  }

 private:
  /// Of a lane's weights in one step. So large a weight loses nothing, even in fp16.
  static constexpr float highest_sum = 4096;

  __device__ static bool is_large(float base) { return fabsf(base) > 128; }

  template <int Step, int Size>
  __device__ void follow(const Fragment<Step>& scores, Fragment<Size>& output) {
    // Four chains of comparisons do not wait for each other.
    float own[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int element = 4; element < scores.size; ++element) {
      own[element % 4] = fmaxf(own[element % 4], scores[element]);
    }
    float corrections[2];
    bool looks_again = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float largest = device::row_max(fmaxf(own[2 * half], own[2 * half + 1]));
      const bool rises = largest > largest_[half];
      const float base = rises ? __fmul_rn(largest, scale_) : base_[half];
      // A row with no key so far has nothing to correct.
      corrections[half] = largest_[half] == minus_infinity() ? 1 : power_of_two(base_[half] - base);
      base_[half] = base;
      largest_[half] = rises ? largest : largest_[half];
      sum_[half] *= corrections[half];
      // Scores that rise steeply, as under ALiBi, tend to go on rising.
      looks_again |= largest_[half] == minus_infinity() || is_large(base) ||
                     corrections[half] * highest_sum < 1;
    }
    output.scale(corrections);
    is_unsettled_ = __any_sync(all_lanes, looks_again);
  }

  float scale_;
  /// Not scaled, and among the steps that were looked at. Beside a large base, all are.
  float largest_[2] = {minus_infinity(), minus_infinity()};
  /// The same, scaled and in base 2.
  float base_[2] = {};
  float sum_[2] = {};
  bool is_unsettled_ = true;
};

/// Lets the head's sink, if it has one, join a row's log sum. Returns the keys' share of the
/// weight.
__device__ inline float add_sink(const Arguments& arguments, int head, float& log_sum) {
  const float sink = arguments.sinks == nullptr ? minus_infinity() : arguments.sinks[head] * log2_e;
  if (sink == minus_infinity()) {
    return 1;
  }
  const float of_keys = log_sum;
  log_sum = fmaxf(of_keys, sink) + __log2f(1 + power_of_two(-fabsf(of_keys - sink)));
  return power_of_two(of_keys - log_sum);
}

/// As the backward pass wants a log sum.
__device__ inline float as_saved(float log_sum) {
  return log_sum == minus_infinity() ? -minus_infinity() : log_sum;
}

/// As the caller gets a log sum.
__device__ inline float natural(const Arguments& arguments, float log_sum) {
  return log_sum == minus_infinity() ? arguments.empty_log_sum : log_sum * (1 / log2_e);
}

}  // namespace opforge::attention
