#pragma once

#include <cstddef>
#include <cstdint>

#include "opforge/dtype.hpp"

// What the files for each instruction set share with the rest. It is plain data: an inline function
// here could be compiled with AVX-512 in one file, and then be linked into all.

namespace opforge::internal {

enum class SweepRule : std::uint8_t { adam, adam_rollback, adagrad, lion };

struct SweepConstants {
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float gradient_decay;
  /// The learning rate times AdamW's decay.
  float shrink;
  /// The learning rate over the first bias correction.
  float step_size;
  /// One over the root of the second.
  float root_correction;
  float epsilon;
};

/// One pass of a rule over one tensor.
struct Sweep {
  SweepRule rule;
  DType dtype;
  bool fp32_state;
  SweepConstants constants;
  void* param;
  const void* grad;
  /// Adagrad and Lion have one array of state, which goes in the second.
  void* exp_avg;
  void* exp_avg_sq;
  std::size_t count;
};

// Each does the elements from `begin` up to `end`.
void sweep_portable(const Sweep& sweep, std::size_t begin, std::size_t end);
void sweep_avx2(const Sweep& sweep, std::size_t begin, std::size_t end);
void sweep_avx512(const Sweep& sweep, std::size_t begin, std::size_t end);

struct Half {
  std::uint16_t bits;
};

struct BrainFloat {
  std::uint16_t bits;
};

}  // namespace opforge::internal
