#include "opforge/decoder.hpp"

#include "ops/transformer_inference/generation.hpp"

namespace opforge {

void Generation::step(Stream stream) const {
  state_->step(stream);
}

bool Generation::is_fused() const {
  return state_->is_fused();
}

Decoder::Decoder(const Builder& builder)
    : launcher_(std::make_shared<const internal::DecoderLauncher>(*builder.session_)) {}

std::size_t Decoder::workspace_bytes(const LanguageModel& model,
                                     const GenerationSettings& settings) {
  return internal::GenerationState::workspace_bytes(model, settings);
}

Generation Decoder::start(const LanguageModel& model, const GenerationSettings& settings,
                          const GenerationTensors& tensors, Stream stream) const {
  return Generation(std::make_shared<const internal::GenerationState>(launcher_, model, settings,
                                                                      tensors, stream));
}

}  // namespace opforge
