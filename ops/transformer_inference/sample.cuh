#pragma once

#include "ops/device/philox.cuh"
#include "ops/transformer_inference/select.cuh"

// A block chooses one sequence's next token.

namespace opforge::decoder {

__device__ inline float infinity() {
  return __uint_as_float(0x7f800000U);
}

/// Every thread gets `join` of all threads' values, where `join` joins a warp's.
template <typename Join>
__device__ float join_block(float value, const Join& join) {
  static_assert(sample_threads == warp_threads * warp_threads);
  __shared__ float by_warp[warp_threads];
  value = join(value);
  __syncthreads();
  if (lane_index() == 0) {
    by_warp[warp_index()] = value;
  }
  __syncthreads();
  return join(by_warp[lane_index()]);
}

/// A sequence's logits, in groups that a warp reads at once. One lane of that warp remembers the
/// group's largest, so that later passes read only the groups that may hold a candidate.
class Logits {
 public:
  /// It applies the penalty in place.
  __device__ Logits(const SampleArguments& arguments, const unsigned* seen)
      : data_(arguments.logits + static_cast<long long>(blockIdx.x) * arguments.stride),
        vocabulary_(arguments.vocabulary),
        inverse_temperature_(arguments.inverse_temperature > 0 ? arguments.inverse_temperature
                                                               : 1) {
    constexpr int together = 8;
    float largest = -infinity();
    for (int round = 0; round < rounds(); ++round) {
      float own = -infinity();
      for (int first = 0; first < warp_threads; first += together) {
        float4 values[together];
        unsigned bits[together];
#pragma unroll
        for (int at = 0; at < together; ++at) {
          const int word = first_word(round, first + at);
          values[at] = load(word);
          bits[at] =
              seen != nullptr && word < vocabulary_ ? __ldcg(seen + word / 32) >> word % 32 : 0;
        }
#pragma unroll
        for (int at = 0; at < together; ++at) {
          const float of_group = device::warp_max(
              penalize(values[at], first_word(round, first + at), bits[at], arguments.penalty));
          own = lane_index() == first + at ? of_group : own;
        }
      }
      of_group(round) = own;
      largest = fmaxf(largest, own);
    }
    largest_ = join_block(largest, device::warp_max);
  }

  /// It is infinite if a logit is NaN.
  [[nodiscard]] __device__ float largest() const { return largest_; }

  /// How far a logit is below the largest after the temperature, as a key for `select`. Words more
  /// than 32 below share the last key; their probability counts as 0.
  [[nodiscard]] __device__ unsigned depth_of(float logit) const {
    return depth_at((largest_ - logit) * inverse_temperature_);
  }
  __device__ static unsigned depth_at(float distance) {
    return static_cast<unsigned>(fminf(distance * (1 << 19), last_key));
  }
  [[nodiscard]] __device__ float odds_of(float logit) const {
    return __expf((logit - largest_) * inverse_temperature_);
  }

  /// Calls `visit(largest logit)` for the thread's groups.
  template <typename Visit>
  __device__ void for_groups(const Visit& visit) const {
    for (int round = 0; round < rounds(); ++round) {
      visit(of_group(round));
    }
  }

  /// Calls `visit(word, logit)` for the thread's words that are no deeper than `deepest`.
  template <typename Visit>
  __device__ void for_words(unsigned deepest, const Visit& visit) const {
    deepest = min(deepest, last_key - 1);
    for (int round = 0; round < rounds(); ++round) {
      for (unsigned wanted = __ballot_sync(device::all_lanes, depth_of(of_group(round)) <= deepest);
           wanted != 0; wanted &= wanted - 1) {
        const int word = first_word(round, __ffs(static_cast<int>(wanted)) - 1);
        const float4 four = load(word);
        const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          if (word + at < vocabulary_ && depth_of(values[at]) <= deepest) {
            visit(word + at, values[at]);
          }
        }
      }
    }
  }

 private:
  static constexpr int group_words = 4 * warp_threads;
  static constexpr int round_words = group_words * sample_threads;

  [[nodiscard]] __device__ int rounds() const { return (vocabulary_ - 1) / round_words + 1; }
  __device__ static float& of_group(int round) {
    __shared__ float largest[most_words / round_words][sample_threads];
    return largest[round][threadIdx.x];
  }
  /// Of this lane, in the group that lane `owner` remembers. Likely words tend to be neighbours, so
  /// neighbouring groups go to different warps.
  __device__ static int first_word(int round, int owner) {
    return round * round_words + (owner * warp_threads + warp_index()) * group_words +
           4 * lane_index();
  }
  [[nodiscard]] __device__ float4 load(int word) const {
    return word < vocabulary_ ? *reinterpret_cast<const float4*>(data_ + word) : float4{};
  }

  /// Returns the largest of the four.
  [[nodiscard]] __device__ float penalize(float4 four, int word, unsigned seen,
                                          float penalty) const {
    float values[] = {four.x, four.y, four.z, four.w};
    float largest = -infinity();
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      float& value = values[at];
      if ((seen >> at & 1) != 0) {
        value = value < 0 ? value * penalty : value / penalty;
        data_[word + at] = value;
      }
      if (word + at < vocabulary_) {
        largest = fmaxf(largest, value == value ? value : infinity());
      }
    }
    return largest;
  }

  float* data_;
  int vocabulary_;
  float inverse_temperature_;
  float largest_;
};

__device__ inline int first_likeliest(const Logits& logits) {
  float first = most_words;
  logits.for_words(0, [&](int word, float logit) {
    first = logit == logits.largest() ? fminf(first, static_cast<float>(word)) : first;
  });
  return static_cast<int>(-join_block(-first, device::warp_max));
}

/// Words that tie with the last one are kept too.
__device__ inline unsigned depth_of_top(const Logits& logits, unsigned count) {
  const auto wanted = [&](unsigned /*total*/) { return count; };
  // So many groups have a word that is no deeper than this.
  const unsigned bound = select(wanted, [&](const auto& add) {
    logits.for_groups(
        [&](float logit) { add(logits.depth_of(logit), logit > -infinity() ? 1 : 0); });
  });
  return select(wanted, [&](const auto& add) {
    logits.for_words(bound, [&](int /*word*/, float logit) { add(logits.depth_of(logit), 1); });
  });
}

__device__ inline int draw(const Logits& logits, const SampleArguments& arguments, int slot) {
  unsigned deepest = arguments.top_k > 0 ? depth_of_top(logits, arguments.top_k) : last_key;
  float total = 0;
  logits.for_words(deepest, [&](int /*word*/, float logit) { total += logits.odds_of(logit); });
  const float scale = 0x1p31F / join_block(total, device::warp_sum);
  const auto weight_of = [&](float logit) {
    return __float2uint_rn(logits.odds_of(logit) * scale);
  };
  if (arguments.top_p < 1) {
    deepest = select(
        [&](unsigned all) {
          return min(max(__float2uint_ru(static_cast<float>(all) * arguments.top_p), 1U), all);
        },
        [&](const auto& add) {
          logits.for_words(deepest, [&](int /*word*/, float logit) {
            add(logits.depth_of(logit), weight_of(logit));
          });
        });
  }
  if (arguments.min_p > 0) {
    deepest = min(deepest, Logits::depth_at(-logf(arguments.min_p)));
  }
  const unsigned random =
      device::philox({static_cast<unsigned>(slot), blockIdx.x, 0, 0}, arguments.seed).x;
  // Any order of the words will do. With the low byte first, a warp's atomics go to many bins.
  const unsigned key = select([&](unsigned all) { return __umulhi(random, all) + 1; },
                              [&](const auto& add) {
                                logits.for_words(deepest, [&](int word, float logit) {
                                  add((word & 255) << 16 | word >> 8, weight_of(logit));
                                });
                              });
  return static_cast<int>(key >> 16 | (key & 0xffff) << 8);
}

/// Returns -1 if the logits are not finite.
__device__ inline int choose(const SampleArguments& arguments, const long long* tokens, int slot) {
  unsigned* seen = nullptr;
  if (arguments.seen != nullptr) {
    seen = arguments.seen + blockIdx.x * seen_words(arguments.vocabulary);
    const int first = slot + 1 == arguments.prompt_length ? 0 : slot;
    for (int at = first + thread_index(); at <= slot; at += sample_threads) {
      if (const long long word = tokens[at]; word >= 0 && word < arguments.vocabulary) {
        atomicOr(seen + word / 32, 1U << word % 32);
      }
    }
  }
  if (slot + 1 < arguments.min_length && threadIdx.x == 0) {
    float* logits = arguments.logits + static_cast<long long>(blockIdx.x) * arguments.stride;
#pragma unroll
    for (int at = 0; at < most_end_tokens; ++at) {
      if (at < arguments.end_count) {
        logits[arguments.end_tokens[at]] = -infinity();
      }
    }
  }
  __syncthreads();
  const Logits logits(arguments, seen);
  if (fabsf(logits.largest()) == infinity()) {
    return -1;
  }
  return arguments.inverse_temperature > 0 ? draw(logits, arguments, slot)
                                           : first_likeliest(logits);
}

__global__ void __launch_bounds__(sample_threads) sample(const SampleArguments arguments) {
  const Sequences& sequences = arguments.sequences;
  const int slot = sequences.cached[blockIdx.x];
  const bool had_ended = sequences.has_ended[blockIdx.x] != 0;
  long long* tokens = sequences.tokens + static_cast<long long>(blockIdx.x) * sequences.capacity;
  if (blockIdx.x + threadIdx.x == 0) {
    *arguments.arrivals = 0;
  }
  if (slot + 1 >= sequences.capacity) {
    return;
  }
  const long long token = had_ended ? arguments.pad_token : choose(arguments, tokens, slot);
  __syncthreads();
  if (threadIdx.x == 0) {
    bool has_ended = had_ended || token < 0;
#pragma unroll
    for (int at = 0; at < most_end_tokens; ++at) {
      has_ended |= at < arguments.end_count && token == arguments.end_tokens[at];
    }
    tokens[slot + 1] = token;
    sequences.cached[blockIdx.x] = slot + 1;
    sequences.has_ended[blockIdx.x] = has_ended ? 1 : 0;
  }
}

}  // namespace opforge::decoder
