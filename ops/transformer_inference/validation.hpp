#pragma once

#include "opforge/decoder.hpp"

namespace opforge::internal {

/// All that can be checked without looking at memory.
void check_generation(const LanguageModel& model, const GenerationSettings& settings);

/// After that, the weights and tensors. Returns their device.
int check_generations_memory(const LanguageModel& model, const GenerationSettings& settings,
                             const GenerationTensors& tensors, Stream stream);

/// The format of the model's quantized matrices, or else `plain`.
WeightFormat quantized_format_of(const LanguageModel& model);

inline bool is_quantized(WeightFormat format) {
  return format == WeightFormat::int8 || format == WeightFormat::int4;
}

}  // namespace opforge::internal
