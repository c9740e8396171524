#include "ops/cross_entropy/launcher.hpp"
#include "ops/folder.hpp"

namespace opforge::internal {
namespace {

/// See opforge::LinearCrossEntropy. A gradient that is not wanted is empty.
struct Score {
  In<"x: T[tokens hidden]"> x;
  In<"weight: T[vocabulary hidden]"> weight;
  In<"labels: int64[tokens] unaligned"> labels;
  In<"num_items_in_batch?: fp32[1] unaligned"> divisor;
  Integer<"reduction", 0, static_cast<std::int64_t>(Reduction::none)> reduction;
  Integer<"ignore_index", -largest_integer, largest_integer> ignore_index;
  Real<"label_smoothing"> label_smoothing;
  Real<"softcap"> softcap;
  Real<"z_loss"> z_loss;
  Integer<"chunk_size?", 1> chunk;
  In<"of_loss?: fp32[...] unaligned"> of_loss;
  Flag<"wants_x"> wants_x;
  Flag<"wants_weight"> wants_weight;
  Out<"loss: fp32[...]"> loss;
  Out<"of_x: T[...]"> of_x;
  Out<"of_weight: T[...]"> of_weight;

  [[nodiscard]] CrossEntropySettings settings(const Call& call) const {
    return {.tokens = x.size(0).value(),
            .hidden = x.size(1).value(),
            .vocabulary = weight.size(0).value(),
            .dtype = x.dtype(),
            .reduction = static_cast<Reduction>(reduction.value()),
            .ignore_index = ignore_index,
            .label_smoothing = label_smoothing,
            .softcap = softcap,
            .z_loss = z_loss,
            .chunk = chunk.optional().value_or(0),
            .stream = call.stream(),
            .device = call.device()};
  }

  void run(Call& call) const {
    const bool is_reduced = static_cast<Reduction>(reduction.value()) != Reduction::none;
    call.allocate(loss, x.sizes().first(is_reduced ? 0 : 1));
    if (of_loss.given()) {
      Call::require_shape(of_loss, loss.sizes());
    }
    call.allocate(of_x, {wants_x ? x.size(0) : 0, x.size(1)});
    call.allocate(of_weight, {wants_weight ? weight.size(0) : 0, x.size(1)});
    void* workspace = call.workspace(static_cast<std::int64_t>(
        call.is_dry() ? 0 : CrossEntropyLauncher::workspace_bytes(settings(call))));
    call.launch<CrossEntropyLauncher>([&](const CrossEntropyLauncher& launcher) {
      launcher.run(
          settings(call),
          {x.data(), weight.data(), labels.data<std::int64_t>(), divisor.data<float>(),
           loss.data<float>(), of_loss.data<float>(), of_x.data(), of_weight.data(), workspace});
    });
  }
};

struct Rescale {
  InOut<"values: T[...]"> values;
  In<"factor: fp32[1] unaligned"> factor;

  void run(Call& call) const {
    call.launch<CrossEntropyLauncher>([&](const CrossEntropyLauncher& launcher) {
      launcher.rescale(values.data(), values.count().value(), values.dtype(), factor.data<float>(),
                       call.stream(), call.device());
    });
  }
};

}  // namespace

OpFolder cross_entropy_folder() {
  return {.ops = {{.name = "cross_entropy",
                   .build_variable = "DS_BUILD_CROSS_ENTROPY",
                   .self_check = check_cross_entropy,
                   .needs_cublaslt = true}},
          .functions = {{"linear_cross_entropy", declare<Score>}, {"rescale", declare<Rescale>}}};
}

}  // namespace opforge::internal
