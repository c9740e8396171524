#pragma once

#include "opforge/attention.hpp"
#include "opforge/decoder.hpp"

namespace opforge::internal {

/// The parts of a generation's workspace. Its arguments are checked already.
struct DecoderMemory {
  /// A larger GPU does not use all its multiprocessors.
  static constexpr int most_blocks = 256;

  /// With a null workspace, only the sizes mean anything.
  DecoderMemory(const LanguageModel& model, const GenerationSettings& settings, void* workspace);

  /// The prompts but for their last token are read in passes, each of up to so many tokens.
  std::int64_t pass_tokens;
  std::size_t size;

  /// These come first, and start as zeros.
  std::size_t cleared_bytes;
  int* cached;
  int* has_ended;
  int* no_padding;
  unsigned* arrivals;
  unsigned* parts_there;
  /// Null if there is no penalty.
  unsigned* seen;

  void* phases;
  float* parts;
  /// [layers, 2, batch, key heads, max_length, head size].
  std::byte* cache;
  std::size_t layers_keys_bytes;

  /// Each has a row for every token of a pass.
  void* hidden;
  void* second_hidden;
  /// An embedding to project, or a result to normalize.
  void* branch;
  void* heads;
  void* attended;
  void* activated;

  /// For the GEMMs: their input after its norm, their results, and their own workspace.
  void* normalized;
  void* products;
  void* gemms_workspace;
  /// For some rows of a quantized matrix. It has at least 8.
  void* dequantized;
  std::int64_t dequantized_count;
  float* attentions_saved;
  float* attentions_scratch;
};

/// The most that a model of so many layers has.
constexpr std::size_t most_phases(std::size_t layers) {
  return 9 * layers + 6;
}

/// Of attention for `count` new tokens of each sequence, without its tensors and its window.
std::pair<AttentionShape, AttentionFeatures> attention_for(const LanguageModel& model,
                                                           const GenerationSettings& settings,
                                                           std::int64_t count);

}  // namespace opforge::internal
