#pragma once

#include "opforge/decoder.hpp"
#include "ops/attention/launcher.hpp"
#include "ops/quantizer/launcher.hpp"

namespace opforge::internal {

/// The kernels for one model on one device.
struct DecoderKernels {
  const LoadedKernel& step;
  const LoadedKernel& sample;
  const LoadedKernel& take_rows;
  const LoadedKernel& finish_product;
  const LoadedKernel& place_heads;
  const AttentionLauncher& attention;
  const QuantizerLauncher& quantizer;
};

/// See opforge::Decoder.
class DecoderLauncher {
 public:
  explicit DecoderLauncher(Session& session);

  /// Compiles, side by side, all that any batch and length of this model can need.
  [[nodiscard]] DecoderKernels kernels_for(const LanguageModel& model, int device) const;

 private:
  std::shared_ptr<Module> module_;
  AttentionLauncher attention_;
  QuantizerLauncher quantizer_;
};

void check_decoder(Session& session, int device);

}  // namespace opforge::internal
