#pragma once

#include <cstdint>

#include "opforge/dtype.hpp"

// Every array is contiguous, and starts at a multiple of 16 bytes. See docs/quantizer.md for the
// arithmetic.

namespace opforge::internal {

struct Quantization {
  std::int64_t groups = 0;
  std::int64_t group_size = 0;
  int bits = 8;
  bool asymmetric = false;
};

struct QuantizeJob {
  Quantization output_format{};
  /// Packed codes; or, with no `params`, numbers like the input's, which it may be.
  void* output = nullptr;
  float* params = nullptr;

  const void* input = nullptr;
  DType dtype = DType::fp32;
  /// Above 0, the input is that many packed slices, to be summed.
  int parts = 0;
  const float* input_params = nullptr;
  std::int64_t input_group_size = 0;

  int stages = 1;
  int nodes = 1;
  int devices = 1;

  void* error = nullptr;
  DType error_dtype = DType::fp32;
  float error_decay = 0;

  /// For stochastic rounding, with no `params`.
  const std::uint64_t* seed = nullptr;
  /// `QuantizerLauncher::workspace_words` of 4 bytes.
  void* workspace = nullptr;
};

struct DequantizeJob {
  Quantization format{};
  void* output = nullptr;
  DType dtype = DType::fp32;
  const void* input = nullptr;
  const void* params = nullptr;
  /// Not null for unsigned codes. Both this and `params`, the scales, are then fp16.
  const void* minimums = nullptr;
};

}  // namespace opforge::internal
