#include "ops/folder.hpp"
#include "ops/norm/launcher.hpp"

namespace opforge::internal {
namespace {

/// What both passes take. See opforge::NormSettings.
struct Inputs {
  In<"x: T[...]"> x;
  In<"weight?: float[...]"> weight;
  In<"bias?: float[...]"> bias;
  Flag<"centres"> centres;
  Real<"eps"> epsilon;
  Real<"weight_offset"> weight_offset;

  [[nodiscard]] Size width() const { return x.sizes().back(); }
  [[nodiscard]] Size rows() const {
    return std::accumulate(x.sizes().begin(), x.sizes().end() - 1, Size(1), std::multiplies());
  }
  [[nodiscard]] DType weights_dtype() const {
    if (weight.given()) {
      return weight.dtype();
    }
    return bias.given() ? bias.dtype() : x.dtype();
  }

  void check(const Call& call) const {
    if (x.sizes().empty()) {
      Call::refuse("x has no axis to normalize");
    }
    for (const TensorMember& each : {TensorMember(weight), TensorMember(bias)}) {
      if (each.given()) {
        Call::require_shape(each, {width()});
        if (each.dtype() != weights_dtype() ||
            (each.dtype() != x.dtype() && each.dtype() != DType::fp32)) {
          call.refuse_type("weight and bias must both be float32, or both have x's dtype");
        }
      }
    }
  }
  void check_like_x(const TensorMember& tensor) const {
    if (tensor.given() && !std::ranges::equal(tensor.sizes(), x.sizes())) {
      Call::refuse("{} is {}, and x is {}", tensor.name(), text_of(tensor.sizes()),
                   text_of(x.sizes()));
    }
  }
  /// Not for a dry call.
  [[nodiscard]] NormSettings settings(const Call& call) const {
    return {.kind = centres ? NormKind::layer : NormKind::rms,
            .rows = rows().value(),
            .width = width().value(),
            .dtype = x.dtype(),
            .fp32_weights = weights_dtype() == DType::fp32,
            .epsilon = epsilon,
            .weight_offset = weight_offset,
            .stream = call.stream(),
            .device = call.device()};
  }

  void forward(Call& call, const TensorMember& y, const TensorMember& saved,
               const void* residual = nullptr, void* sum = nullptr) const {
    call.allocate(y, x.sizes());
    call.allocate(saved, {rows(), 2});
    call.launch<NormLauncher>([&](const NormLauncher& launcher) {
      launcher.forward(settings(call), {x.data(), residual, weight.data(), bias.data(), y.data(),
                                        sum, saved.data<float>()});
    });
  }
};

struct Normalize {
  Inputs in;
  Out<"y: T[...]"> y;
  Out<"saved: fp32[...]"> saved;

  void run(Call& call) const {
    in.check(call);
    in.forward(call, y, saved);
  }
};

struct AddAndNormalize {
  Inputs in;
  In<"residual: T[...]"> residual;
  Out<"y: T[...]"> y;
  Out<"sum: T[...]"> sum;
  Out<"saved: fp32[...]"> saved;

  void run(Call& call) const {
    in.check(call);
    in.check_like_x(residual);
    call.allocate(sum, in.x.sizes());
    in.forward(call, y, saved, residual.data(), sum.data());
  }
};

/// Here x is the sum, if there was one. A gradient that is not wanted is empty.
struct Backward {
  Inputs in;
  In<"saved: fp32[rows 2]"> saved;
  In<"of_y: T[...]"> of_y;
  In<"of_sum?: T[...]"> of_sum;
  Flag<"wants_weight"> wants_weight;
  Flag<"wants_bias"> wants_bias;
  Out<"of_x: T[...]"> of_x;
  Out<"of_weight: float[...]"> of_weight;
  Out<"of_bias: float[...]"> of_bias;

  void run(Call& call) const {
    in.check(call);
    in.check_like_x(of_y);
    in.check_like_x(of_sum);
    Call::require_shape(saved, {in.rows(), 2});
    call.allocate(of_x, in.x.sizes());
    call.allocate(of_weight, {wants_weight ? in.width() : 0}, {.dtype = in.weights_dtype()});
    call.allocate(of_bias, {wants_bias ? in.width() : 0}, {.dtype = in.weights_dtype()});
    const bool needs_room = !call.is_dry() && (wants_weight || wants_bias);
    void* workspace = call.workspace(static_cast<std::int64_t>(
        needs_room ? NormLauncher::workspace_bytes(in.settings(call)) : 0));
    call.launch<NormLauncher>([&](const NormLauncher& launcher) {
      launcher.backward(in.settings(call),
                        {in.x.data(), in.weight.data(), saved.data<float>(), of_y.data(),
                         of_sum.data(), of_x.data(), of_weight.data(), of_bias.data(), workspace});
    });
  }
};

}  // namespace

OpFolder norm_folder() {
  return {.ops = {{.name = "norm", .build_variable = "DS_BUILD_NORM", .self_check = check_norm}},
          .functions = {{"normalize", declare<Normalize>},
                        {"add_and_normalize", declare<AddAndNormalize>},
                        {"normalize_backward", declare<Backward>}}};
}

}  // namespace opforge::internal
