#include "ops/gated_activation/launcher.hpp"

#include <algorithm>
#include <bit>

#include "ops/gated_activation/arguments.hpp"
#include "ops/host/checks.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("gated_activation");
constexpr std::int64_t vector_size = 8;
constexpr std::int64_t warp_threads = 32;

/// Checks one call's matrices, and launches it.
class Pass {
 public:
  Pass(const GatedSettings& settings, const GateAndUp<const void*>& inputs)
      : settings_(settings),
        placement_(settings.device),
        is_whole_(settings.width % vector_size == 0) {
    checks.between("activation", static_cast<int>(settings.activation), 0,
                   static_cast<int>(Activation::gelu_tanh));
    checks.dtype({"dtype"}, settings.dtype);
    checks.between("width", settings.width, 0, std::int64_t{1} << 30);
    checks.between("rows", settings.rows, 0,
                   (std::int64_t{1} << 36) / std::max(settings.width, vector_size));
    add(&gated::Arguments::gate, "gate", inputs.gate, inputs.gate_stride);
    add(&gated::Arguments::up, "up", inputs.up, inputs.up_stride);
  }

  void add(gated::Matrix gated::Arguments::* matrix, const char* name, const void* data,
           std::int64_t stride) {
    checks.memory(placement_, {name}, data, element_size(settings_.dtype), !is_empty());
    const bool is_input = matrix == &gated::Arguments::gate || matrix == &gated::Arguments::up;
    if (!is_input && settings_.rows > 1 && stride < settings_.width) {
      checks.refuse("the stride of {} is {}, and must be at least the width, {}", name, stride,
                    settings_.width);
    }
    is_whole_ &= std::bit_cast<std::uintptr_t>(data) % 16 == 0 && stride % vector_size == 0;
    arguments_.*matrix = {data, stride};
  }

  void launch(const RowKernel& kernel) {
    if (is_empty()) {
      return;
    }
    const std::int64_t vectors = pieces(settings_.width, vector_size);
    const std::int64_t across = std::min(vectors, warp_threads);
    const std::int64_t down = gated::block_threads / across;
    arguments_.rows = settings_.rows;
    arguments_.width = static_cast<int>(settings_.width);
    arguments_.blocks_across = static_cast<unsigned>(pieces(vectors, across));
    arguments_.kind = static_cast<gated::Kind>(settings_.activation);
    const int device = placement_.device(settings_.stream);
    const DeviceScope scope(device);
    kernel.on(device, settings_.dtype, is_whole_)
        .launch({.grid = pieces(settings_.rows, down) * arguments_.blocks_across,
                 .block = {across, down},
                 .stream = settings_.stream},
                arguments_);
  }

 private:
  [[nodiscard]] bool is_empty() const { return settings_.rows * settings_.width == 0; }

  const GatedSettings& settings_;
  Placement placement_;
  gated::Arguments arguments_{};
  bool is_whole_;
};

}  // namespace

void GatedLauncher::forward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                            void* output) const {
  Pass pass(settings, inputs);
  pass.add(&gated::Arguments::output, "output", output, settings.width);
  pass.launch(forward_);
}

void GatedLauncher::backward(const GatedSettings& settings, const GateAndUp<const void*>& inputs,
                             const void* of_output, const GateAndUp<void*>& gradients,
                             void* output) const {
  Pass pass(settings, inputs);
  pass.add(&gated::Arguments::of_output, "of_output", of_output, settings.width);
  pass.add(&gated::Arguments::of_gate, "gradients.gate", gradients.gate, gradients.gate_stride);
  pass.add(&gated::Arguments::of_up, "gradients.up", gradients.up, gradients.up_stride);
  if (output != nullptr) {
    pass.add(&gated::Arguments::output, "output", output, settings.width);
  }
  pass.launch(backward_);
}

}  // namespace opforge::internal
