#pragma once

#include "ops/attention/block_layout.hpp"
#include "ops/attention/problem.hpp"

namespace opforge::internal {

attention::Matrix matrix_of(const HeadTensor& tensor, std::int64_t size);
attention::CacheIndex cache_index(const AttentionProblem& problem);

/// Turns a checked call into its kernels' arguments.
class PassArguments {
 public:
  /// It may copy a layout's schedule to the device.
  PassArguments(const AttentionProblem& problem, const AttentionTensors& tensors,
                const AttentionGradients* gradients, int device, int multiprocessors);

  /// With everything but its maps and its temporary memory.
  [[nodiscard]] attention::Arguments of(attention::Pass pass) const;
  /// Without its lists' memory and its counters.
  [[nodiscard]] attention::PackingArguments of_packing() const;

 private:
  void add_sizes(attention::Arguments& arguments, bool by_keys) const;
  void add_terms(attention::Arguments& arguments) const;
  void add_tensors(attention::Arguments& arguments, attention::Pass pass) const;
  void add_jobs(attention::Arguments& arguments, attention::Pass pass) const;

  const AttentionProblem& problem_;
  const AttentionTensors& tensors_;
  const AttentionGradients* gradients_;
  int multiprocessors_;
  std::optional<std::array<BlockLayout::Jobs, 2>> jobs_;
};

}  // namespace opforge::internal
