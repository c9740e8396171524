#include "ops/folder.hpp"
#include "ops/gated_activation/launcher.hpp"

namespace opforge::internal {
namespace {

/// Without `up`, each row of `gate` has the gate and then up.
struct Inputs {
  In<"gate: T[rows columns] rows"> gate;
  In<"up?: T[rows columns] rows"> up;
  Integer<"activation", 0, static_cast<std::int64_t>(Activation::gelu_tanh)> activation;

  [[nodiscard]] Size checked_width() const {
    if (!up.given() && gate.size(1) % 2 != 0) {
      Call::refuse("gate has {} columns, and without up must have an even number",
                   gate.size(1).text());
    }
    return up.given() ? gate.size(1) : gate.size(1) / 2;
  }
  [[nodiscard]] GatedSettings settings(const Call& call) const {
    return {static_cast<Activation>(activation.value()),
            gate.size(0).value(),
            checked_width().value(),
            gate.dtype(),
            call.stream(),
            call.device()};
  }
  /// The inputs themselves, or their gradients.
  template <typename Pointer>
  [[nodiscard]] GateAndUp<Pointer> matrices(const TensorMember& first,
                                            const TensorMember& second) const {
    if (up.given()) {
      return {first.data(), second.data(), first.stride(0), second.stride(0)};
    }
    const std::size_t offset =
        first.data() != nullptr ? checked_width().value() * element_size(gate.dtype()) : 0;
    return {first.data(), first.data<std::byte>() + offset, first.stride(0)};
  }
};

struct Forward {
  Inputs in;
  Out<"y: T[...]"> y;

  void run(Call& call) const {
    call.allocate(y, {in.gate.size(0), in.checked_width()});
    call.launch<GatedLauncher>([&](const GatedLauncher& launcher) {
      launcher.forward(in.settings(call), in.matrices<const void*>(in.gate, in.up), y.data());
    });
  }
};

/// A result that is not needed is empty.
struct Backward {
  Inputs in;
  In<"of_y: T[rows width]"> of_y;
  Flag<"wants_y"> wants_y;
  Out<"of_gate: T[rows columns]"> of_gate;
  Out<"of_up: T[...]"> of_up;
  Out<"y: T[...]"> y;

  void run(Call& call) const {
    const Size rows = in.gate.size(0);
    const Size width = in.checked_width();
    Call::require_shape(of_y, {rows, width});
    call.allocate(of_up, {in.up.given() ? rows : 0, width});
    call.allocate(y, {wants_y ? rows : 0, width});
    call.launch<GatedLauncher>([&](const GatedLauncher& launcher) {
      launcher.backward(in.settings(call), in.matrices<const void*>(in.gate, in.up), of_y.data(),
                        in.matrices<void*>(of_gate, of_up), y.data());
    });
  }
};

}  // namespace

OpFolder gated_activation_folder() {
  return {.ops = {{.name = "gated_activation",
                   .build_variable = "DS_BUILD_GATED_ACTIVATION",
                   .self_check = check_gated_activation}},
          .functions = {{"gated_activation", declare<Forward>},
                        {"gated_activation_backward", declare<Backward>}}};
}

}  // namespace opforge::internal
