#pragma once

#include "ops/attention/arguments.hpp"
#include "ops/attention/table_arguments.hpp"

// The unfused steps, on sparse tensors that hold a layout's kept blocks.

namespace opforge::attention {

struct Operand {
  void* data;
  long long batch_stride;
  /// In a sparse tensor, that of a block.
  long long head_stride;
  long long outer_stride;
  long long inner_stride;
};

/// result[m, n] = sum over k of left[m, k] * right[n, k].
struct ProductArguments {
  BlockTable table;
  Operand result;
  Operand left;
  Operand right;
  /// k for a sparse result, n for a sparse left operand.
  int extent;
  long long warps;
};

struct SoftmaxArguments {
  BlockTable table;
  void* result;
  const void* input;
  const void* gradient;
  Addend terms[3];  // NOLINT(modernize-avoid-c-arrays)
  float scale;
  long long warps;
};

inline constexpr int block_warps = 4;
/// A warp's piece of a product has one strip of rows, and this many columns at most.
inline constexpr int piece_columns = 64;

}  // namespace opforge::attention
