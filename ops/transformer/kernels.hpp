#pragma once

#include "builder/runtime/module.hpp"
#include "opforge/transformer.hpp"
#include "ops/transformer/arguments.hpp"

namespace opforge::internal {

/// The variants for one dtype and one range of widths.
struct LayerKernels {
  LayerKernels(Module& module, DType dtype, int vectors);

  std::shared_ptr<LazyKernel> add_and_normalize;
  std::shared_ptr<LazyKernel> normalize_backward;
  std::shared_ptr<LazyKernel> gelu;
  std::shared_ptr<LazyKernel> gelu_backward;
  std::shared_ptr<LazyKernel> dropout_backward;
  std::shared_ptr<LazyKernel> finish_sums;
};

/// The `vectors` of the kernels for this hidden size.
int norm_vectors_for(std::int64_t hidden);

/// The floats that partial sums take on any GPU: those of `normalize_backward`, and those of a
/// kernel that sums one matrix's columns.
std::size_t norm_partials_for(std::int64_t rows, std::int64_t width);
std::size_t column_partials_for(std::int64_t rows, std::int64_t width);

/// The two branches.
enum class Branch : std::uint8_t { attention, feed_forward };

/// Queues one call's kernels, and fills in their sizes. See arguments.hpp for what they do.
class KernelQueue {
 public:
  KernelQueue(const LayerKernels& kernels, const LayerShape& shape, const LayerOptions& options,
              int device);

  [[nodiscard]] transformer::Dropout dropout(Branch branch) const;

  void add_and_normalize(transformer::NormArguments arguments) const;
  void gelu(void* output, const void* input) const;

  /// Where the kernels from now on leave their partial sums.
  void leave_sums_at(float* partials) { free_partials_ = partials; }
  /// Each of these also sums gradients of vectors, which only `finish_sums` writes.
  void normalize_backward(transformer::NormBackwardArguments arguments,
                          const std::array<void*, 3>& of_vectors);
  void gelu_backward(void* gradient, const void* input, void* of_bias);
  void dropout_backward(transformer::PointwiseArguments arguments, void* of_bias);
  void finish_sums() const;

 private:
  [[nodiscard]] Launch norm_launch(int most_blocks) const;
  float* add_sums(void* result, std::int64_t count, int width);
  void launch_by_columns(LazyKernel& kernel, transformer::PointwiseArguments arguments,
                         void* of_bias);

  const LayerKernels& kernels_;
  const LayerShape& shape_;
  const LayerOptions& options_;
  int device_;
  int multiprocessors_;
  std::int64_t rows_;
  float* free_partials_ = nullptr;
  transformer::FinishArguments sums_{};
  int sum_count_ = 0;
};

}  // namespace opforge::internal
