#pragma once

#include <vector>

#include "ops/transformer_inference/arguments.hpp"
#include "ops/transformer_inference/memory.hpp"

namespace opforge::internal {

/// A generation as the kernels see it.
struct DecoderProgram {
  DecoderProgram(const LanguageModel& source, const GenerationSettings& settings,
                 const GenerationTensors& tensors, const DecoderMemory& memory);

  decoder::Model model;
  decoder::Sequences sequences;
  /// From the tokens to the logits. `plan_step` fills in what only the kernel `step` needs.
  std::vector<decoder::Phase> phases;
  decoder::SampleArguments sampling;
};

}  // namespace opforge::internal
