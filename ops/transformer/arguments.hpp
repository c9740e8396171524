#pragma once

// What the host and the layer's kernels agree on. A matrix is contiguous, with a row for each token
// and a width that is a multiple of `vector_size`. A result may take the place of an input.
//
// A vector's gradient is a sum over the rows. Each thread block leaves its own sums, as one row of
// `partials`, and `finish_sums` adds those in a fixed order.

namespace opforge::transformer {

inline constexpr int vector_size = 8;

/// At most. They are as many rows of threads as fit, each as wide as a row of the matrix.
inline constexpr int norm_threads = 512;
inline constexpr int most_norm_vectors = 4;

inline constexpr int gelu_threads = 256;
inline constexpr int gelu_vectors = 2;

/// The other kernels' blocks are a warp wide, and this high.
inline constexpr int column_warps = 8;
inline constexpr int column_blocks_together = 3;

/// No kernel leaves more rows of partial sums, or counts on more multiprocessors.
inline constexpr int most_partials = 192;

struct Dropout {
  /// Null without dropout.
  const unsigned long long* seed;
  /// Which of the layer's dropouts it is.
  unsigned site;
  /// An element is dropped if its 16 random bits are below it.
  unsigned threshold;
  float factor;
};

struct alignas(8) Moments {
  float mean;
  float inverse_deviation;
};

/// sum = input + dropout(sum), and then output = norm(sum).
struct NormArguments {
  const void* input;
  /// If null, the input itself is normalised.
  void* sum;
  /// If null, nothing is.
  void* output;
  const void* weight;
  const void* bias;
  Moments* moments;
  long long rows;
  int width;
  float epsilon;
  Dropout dropout;
};

inline constexpr int norm_sums = 3;

/// of_input = the norm's gradient + bypass, and of_branch = dropout(of_input).
struct NormBackwardArguments {
  const void* gradient;
  const void* input;
  const void* weight;
  const Moments* moments;
  /// It may be null, and so may `of_branch`.
  const void* bypass;
  void* of_input;
  void* of_branch;
  /// For the norm's weight, its bias, and the branch's bias.
  float* partials[norm_sums];  // NOLINT(modernize-avoid-c-arrays)
  long long rows;
  int width;
  /// The launch has dynamic shared memory for that many rows of floats; see ColumnSums.
  bool sums_in_shared_memory;
  Dropout dropout;
};

struct PointwiseArguments {
  const void* gradient;
  /// GELU's.
  const void* input;
  /// For `dropout_backward` it may be null, which leaves only the sums.
  void* output;
  float* partials;
  long long rows;
  int width;
  bool exact_gelu;
  Dropout dropout;
};

struct PartialSums {
  float* partials;
  void* result;
  int count;
  int width;
};

/// One for each of the layer's vectors.
inline constexpr int most_sums = 8;

struct FinishArguments {
  PartialSums sums[most_sums];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace opforge::transformer
