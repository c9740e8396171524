#pragma once

#include <cstdint>
#include <memory>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class GatedLauncher;
}

/// SwiGLU has the first, and GeGLU one of the next two. `gelu` is exact, with erf. Only a
/// `LanguageModel` takes `relu`.
enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu };

struct GatedSettings {
  Activation activation = Activation::silu;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  DType dtype = DType::bf16;
  Stream stream = nullptr;
  int device = infer_device;
};

/// Two matrices of [rows, width], which may be the halves of one. Strides count elements.
template <typename Pointer>
struct GateAndUp {
  Pointer gate = nullptr;
  Pointer up = nullptr;
  std::int64_t gate_stride = 0;
  std::int64_t up_stride = gate_stride;
};

/// output = activation(gate) * up. The output and its gradient are contiguous. Threads may share
/// it. It is fastest where the width, and every address and stride, is a multiple of 8 elements.
///
/// Each call queues its work and returns. If an argument is wrong, it throws before it queues any.
class OPFORGE_API GatedActivation {
 public:
  explicit GatedActivation(const Builder& builder = Builder());

  void forward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
               void* output) const;
  /// Unless `output` is null, it is written again, so that the caller need not have kept it. It may
  /// be `of_output` itself.
  void backward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                const void* of_output, const GateAndUp<void*>& gradients,
                void* output = nullptr) const;

 private:
  std::shared_ptr<const internal::GatedLauncher> launcher_;
};

}  // namespace opforge
