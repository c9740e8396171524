#pragma once

#include "ops/transformer_inference/gemm_pass.hpp"
#include "ops/transformer_inference/step_plan.hpp"

namespace opforge::internal {

/// See opforge::Generation.
class GenerationState {
 public:
  /// Queues the reading of the prompts.
  GenerationState(std::shared_ptr<const DecoderLauncher> launcher, const LanguageModel& model,
                  const GenerationSettings& settings, const GenerationTensors& tensors,
                  Stream stream);

  static std::size_t workspace_bytes(const LanguageModel& model,
                                     const GenerationSettings& settings);

  void step(Stream stream) const;
  [[nodiscard]] bool is_fused() const { return plan_.has_value(); }

 private:
  void read_prompts(Stream stream) const;

  std::shared_ptr<const DecoderLauncher> launcher_;
  DecoderJob job_;
  std::optional<StepPlan> plan_;
};

}  // namespace opforge::internal
