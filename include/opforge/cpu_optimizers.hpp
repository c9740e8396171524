#pragma once

#include <cstdint>
#include <span>

#include "opforge/adam.hpp"
#include "opforge/error.hpp"
#include "opforge/lion.hpp"

// Optimizers over host memory. They need no GPU and compile nothing. Each uses the widest of
// AVX-512, AVX2 and portable code that the CPU has, on OPFORGE_NUM_THREADS threads, and returns
// when done. Arithmetic is fp32, and results are rounded to nearest even. If anything is wrong with
// the arguments, they throw before they change any tensor. An array may start at any byte.

namespace opforge {

/// As FusedAdam::step. The fields for device memory, and `master`, must be null.
OPFORGE_API void cpu_adam_step(std::span<const AdamTensor> tensors,
                               const AdamOptions& options = {});

/// Undoes, up to rounding, the `cpu_adam_step` that had the same arguments. For fp32 alone.
OPFORGE_API void cpu_adam_rollback(std::span<const AdamTensor> tensors,
                                   const AdamOptions& options = {});

struct AdagradTensor {
  void* param = nullptr;
  const void* grad = nullptr;
  /// The running sum of squared gradients.
  void* sum_of_squares = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;
  /// `sum_of_squares` is fp32, whatever `dtype` is.
  bool fp32_state = false;
};

struct AdagradOptions {
  double learning_rate = 1e-2;
  double epsilon = 1e-10;
  /// As in DeepSpeed, and unlike PyTorch, decay enters the sum of squares and not the numerator.
  double weight_decay = 0;
};

OPFORGE_API void cpu_adagrad_step(std::span<const AdagradTensor> tensors,
                                  const AdagradOptions& options = {});

/// As FusedLion::step. The stream and the device do not count.
OPFORGE_API void cpu_lion_step(std::span<const LionTensor> tensors,
                               const LionOptions& options = {});

}  // namespace opforge
