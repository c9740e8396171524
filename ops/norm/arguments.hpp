#pragma once

// What the host and the kernels share. See opforge/norm.hpp for the tensors.

namespace opforge::norm {

inline constexpr int most_threads = 1024;
/// Of a row, for each thread. The registers hold the weights' gradients for so many.
inline constexpr int usual_vectors = 2;
/// In a team of several groups; see Team.
inline constexpr int least_group = 4;
/// Each block of the backward pass leaves a row of partial sums.
inline constexpr int most_blocks = 512;
inline constexpr int finishing_warps = 32;
/// Of rows in shared memory; see RowFeed.
inline constexpr unsigned stages = 2;

struct alignas(8) Moments {
  float mean;
  float inverse_deviation;
};

struct Problem {
  long long rows;
  int width;
  float inverse_width;
  const void* weight;
  float weight_offset;
  bool fp32_weights;
};

struct ForwardArguments {
  Problem problem;
  const void* input;
  const void* residual;
  const void* bias;
  void* output;
  void* sum;
  Moments* moments;
  float epsilon;
};

struct BackwardArguments {
  Problem problem;
  const void* normalized;
  const Moments* moments;
  const void* of_output;
  const void* of_sum;
  void* of_input;
  /// [blocks, width], of the weight's gradient and of the bias's. Null for one that is not wanted.
  float* partials[2];  // NOLINT(modernize-avoid-c-arrays)
  bool is_staged;
};

struct FinishArguments {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  const float* partials[2];
  void* results[2];
  // NOLINTEND(modernize-avoid-c-arrays)
  int blocks;
  int width;
};

}  // namespace opforge::norm
