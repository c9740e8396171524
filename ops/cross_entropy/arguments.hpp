#pragma once

// What the host and the kernels share. See opforge/cross_entropy.hpp.

namespace opforge::cross_entropy {

inline constexpr int block_threads = 1024;
/// Of a row of logits, which a block takes at once.
inline constexpr int turn_bytes = 64 * block_threads;

/// For one chunk. Its arrays start at the chunk's first token.
struct ScoreArguments {
  /// [tokens, stride], where the stride is a multiple of 8. Their gradients may replace them.
  void* logits;
  long long stride;
  const long long* labels;
  long long ignore_index;
  float* losses;
  /// Both may be null. `of_loss` has a stride of 0 if there is one loss.
  const float* divisor;
  const float* of_loss;
  int of_loss_stride;
  int vocabulary;
  /// How many the launch's dynamic shared memory holds.
  int kept_turns;
  float smoothing;
  float softcap;
  float z_loss;
  bool wants_gradients;
};

struct CountArguments {
  const long long* labels;
  long long tokens;
  long long ignore_index;
  float* count;
};

struct SumArguments {
  const float* losses;
  long long tokens;
  /// It may be null.
  const float* divisor;
  float* loss;
};

struct RescaleArguments {
  void* values;
  long long count;
  /// Null clears the values.
  const float* factor;
};

}  // namespace opforge::cross_entropy
