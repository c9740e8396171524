#pragma once

#include "ops/cross_entropy/arguments.hpp"
#include "ops/device/dynamic_shared.cuh"
#include "ops/device/exponential.cuh"
#include "ops/device/row_threads.cuh"

namespace opforge::cross_entropy {

using device::each;
using device::Floats;
using device::vector_size;
using device::warp_threads;

/// Finite, so that a difference of two is never NaN.
inline constexpr float lowest_logit = -3e38F;

/// The GPU's own is within 2^-11, which is less than a logit of 16 bits has been rounded by.
template <typename T>
__device__ float tanh_for(float x) {
#if OPFORGE_SM >= 75
  if constexpr (sizeof(T) == 2) {
    float result = 0;
    asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
  } else {
    return tanhf(x);
  }
#else
  return tanhf(x);
#endif
}

__device__ inline float exponential(float x) {
  return device::power_of_two(x * device::log2_e);
}

/// One token's logits, which a block takes.
template <typename T, bool IsCapped>
class Logits {
 public:
  __device__ explicit Logits(const ScoreArguments& arguments)
      : data_(static_cast<T*>(arguments.logits) + blockIdx.x * arguments.stride),
        vocabulary_(arguments.vocabulary),
        kept_turns_(arguments.kept_turns),
        cap_(arguments.softcap),
        inverse_cap_(IsCapped ? 1 / cap_ : 0) {}

  [[nodiscard]] __device__ float operator[](int word) const {
    return capped(device::to_float(data_[word]));
  }
  /// Of the capped logit, by the logit.
  [[nodiscard]] __device__ float slope(float logit) const {
    return IsCapped ? 1 - (logit * inverse_cap_) * (logit * inverse_cap_) : 1;
  }

  /// Calls `visit(first word, logits)` for each of the thread's vectors. The first sweep keeps the
  /// row's start in shared memory. The second goes backwards, so it first meets what the L2 cache
  /// still holds.
  template <bool IsSecond, typename Visit>
  __device__ void sweep(const Visit& visit) const {
    T* kept = device::dynamic_shared_memory<T>();
    constexpr int span = turn_bytes / sizeof(T);
    constexpr int together = span / (block_threads * vector_size);
    const int turns = (vocabulary_ + span - 1) / span;
    for (int done = 0; done < turns; ++done) {
      const int turn = IsSecond ? turns - 1 - done : done;
      const T* source = IsSecond && turn < kept_turns_ ? kept : data_;
      const auto word_of = [&](int nth) {
        return turn * span + (nth * block_threads + static_cast<int>(threadIdx.x)) * vector_size;
      };
      device::Vector<T> stored[together];
#pragma unroll
      for (int nth = 0; nth < together; ++nth) {
        stored[nth] = device::Vector<T>::load(source + word_of(nth), 0, word_of(nth) < vocabulary_);
      }
#pragma unroll
      for (int nth = 0; nth < together; ++nth) {
        if (word_of(nth) < vocabulary_) {
          if (!IsSecond && turn < kept_turns_) {
            stored[nth].store(kept + word_of(nth), 0);
          }
          const Floats values = stored[nth].widened();
          visit(word_of(nth), each([&](int at) { return capped(values[at]); }));
        }
      }
    }
  }
  /// The last vector may end in padding, which holds anything.
  [[nodiscard]] __device__ Floats padded(int word, const Floats& values, float padding) const {
    if (word + vector_size <= vocabulary_) {
      return values;
    }
    return each([&](int at) { return word + at < vocabulary_ ? values[at] : padding; });
  }

  __device__ void store(int word, const Floats& values) const {
    device::Vector<T>::rounded(values).store(data_ + word, 0);
  }
  __device__ void clear() const {
    for (int word = static_cast<int>(threadIdx.x) * vector_size; word < vocabulary_;
         word += block_threads * vector_size) {
      store(word, {});
    }
  }

 private:
  [[nodiscard]] __device__ float capped(float logit) const {
    if constexpr (!IsCapped) {
      return logit;
    } else {
      return cap_ * tanh_for<T>(logit * inverse_cap_);
    }
  }

  T* data_;
  int vocabulary_;
  int kept_turns_;
  float cap_;
  float inverse_cap_;
};

/// Of some logits: the largest, the sum of exp(logit - largest), and their own sum.
struct Summary {
  float largest = lowest_logit;
  float exponentials = 0;
  float sum = 0;

  __device__ void raise_to(float value) {
    const float raised = fmaxf(largest, value);
    exponentials *= exponential(largest - raised);
    largest = raised;
  }
  __device__ void join_warp() {
    raise_to(device::warp_max(largest));
    exponentials = device::warp_sum(exponentials);
    sum = device::warp_sum(sum);
  }
  /// Every thread calls it, once.
  __device__ void join_block() {
    static_assert(block_threads == warp_threads * warp_threads);
    __shared__ float by_warp[3][warp_threads];
    const unsigned warp = threadIdx.x / warp_threads;
    const unsigned lane = threadIdx.x % warp_threads;
    join_warp();
    if (lane == 0) {
      by_warp[0][warp] = largest;
      by_warp[1][warp] = exponentials;
      by_warp[2][warp] = sum;
    }
    __syncthreads();
    *this = {by_warp[0][lane], by_warp[1][lane], by_warp[2][lane]};
    join_warp();
  }
};

template <typename T, bool IsCapped>
__device__ Summary summary_of(const Logits<T, IsCapped>& logits) {
  Summary summary;
  logits.template sweep<false>([&](int word, const Floats& given) {
    summary.sum += total(logits.padded(word, given, 0));
    const Floats values = logits.padded(word, given, lowest_logit);
    float largest = values[0];
#pragma unroll
    for (int at = 1; at < vector_size; ++at) {
      largest = fmaxf(largest, values[at]);
    }
    summary.raise_to(largest);
    summary.exponentials +=
        total(each([&](int at) { return exponential(values[at] - summary.largest); }));
  });
  summary.join_block();
  return summary;
}

/// With smoothing s, the loss is lse - (1 - s) logit[label] - s mean(logit) + z_loss lse^2.
template <typename T, bool IsCapped>
__device__ void score_token(const ScoreArguments& arguments) {
  const Logits<T, IsCapped> logits(arguments);
  const long long label = arguments.labels[blockIdx.x];
  if (label == arguments.ignore_index) {
    if (threadIdx.x == 0) {
      arguments.losses[blockIdx.x] = 0;
    }
    if (arguments.wants_gradients) {
      logits.clear();
    }
    return;
  }
  const bool is_word = label >= 0 && label < arguments.vocabulary;
  const float not_a_number = __uint_as_float(0x7fffffffU);
  const float of_label = is_word ? logits[static_cast<int>(label)] : not_a_number;
  const Summary summary = summary_of(logits);
  const float log_sum = logf(summary.exponentials);
  const float lse = summary.largest + log_sum;
  const auto words = static_cast<float>(arguments.vocabulary);
  if (threadIdx.x == 0) {
    const float smoothed = arguments.smoothing * (of_label - summary.sum / words);
    arguments.losses[blockIdx.x] = (summary.largest - of_label) + log_sum +
                                   (arguments.smoothing > 0 ? smoothed : 0) +
                                   arguments.z_loss * lse * lse;
  }
  if (!arguments.wants_gradients) {
    return;
  }

  float factor = is_word ? 1 : not_a_number;
  if (arguments.of_loss != nullptr) {
    factor *= arguments.of_loss[blockIdx.x * arguments.of_loss_stride];
  }
  if (arguments.divisor != nullptr) {
    factor /= *arguments.divisor;
  }
  const float per_exponential = factor * (1 + 2 * arguments.z_loss * lse) / summary.exponentials;
  const float for_all = -factor * arguments.smoothing / words;
  const float for_label = -factor * (1 - arguments.smoothing);
  logits.template sweep<true>([&](int word, const Floats& values) {
    Floats gradients = each([&](int at) {
      return exponential(values[at] - summary.largest) * per_exponential + for_all;
    });
    if (const auto place = static_cast<unsigned>(label - word); place < vector_size) {
      add_to(gradients, each([&](int at) { return at == place ? for_label : 0; }));
    }
    logits.store(word, each([&](int at) { return gradients[at] * logits.slope(values[at]); }));
  });
}

/// Works out each token's loss, and replaces its logits by their gradients.
template <typename T>
__global__ void __launch_bounds__(block_threads, 1) score(const ScoreArguments arguments) {
  if (arguments.softcap > 0) {
    score_token<T, true>(arguments);
  } else {
    score_token<T, false>(arguments);
  }
}

}  // namespace opforge::cross_entropy
