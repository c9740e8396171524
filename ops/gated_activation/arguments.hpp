#pragma once

// What the host and the kernels share. See opforge/gated_activation.hpp.

namespace opforge::gated {

inline constexpr int block_threads = 256;

/// In the order of opforge::Activation.
enum class Kind : unsigned char { silu, gelu, gelu_tanh };

struct Matrix {
  const void* data;
  long long stride;
};

struct Arguments {
  Matrix gate;
  Matrix up;
  Matrix output;
  Matrix of_output;
  Matrix of_gate;
  Matrix of_up;
  long long rows;
  int width;
  /// The blocks that lie side by side.
  unsigned blocks_across;
  Kind kind;
};

}  // namespace opforge::gated
