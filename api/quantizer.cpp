#include "opforge/detail/quantizer.hpp"

#include "ops/quantizer/launcher.hpp"

namespace opforge::detail {

Quantizer::Quantizer(const Builder& builder)
    : launcher_(std::make_shared<const internal::QuantizerLauncher>(*builder.session_)) {}

std::int64_t Quantizer::workspace_words(const QuantizeJob& job) {
  return internal::QuantizerLauncher::workspace_words(job);
}

void Quantizer::quantize(const QuantizeJob& job, int device, Stream stream) const {
  launcher_->quantize(job, device, stream);
}

void Quantizer::dequantize(const DequantizeJob& job, int device, Stream stream) const {
  launcher_->dequantize(job, device, stream);
}

}  // namespace opforge::detail
