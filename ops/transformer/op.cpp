#include "ops/attention/members.hpp"
#include "ops/folder.hpp"
#include "ops/transformer/launcher.hpp"
#include "ops/transformer/memory.hpp"
#include "ops/transformer/validation.hpp"

namespace opforge::internal {
namespace {

/// The input and the parameters; or, as results, their gradients. See opforge::LayerWeights.
template <template <Literal> typename Tensor>
struct Tensors {
  Tensor<"hidden_states: T[batch length hidden]"> x;
  Tensor<"attn_qkvw: T[3*hidden hidden]"> attn_qkvw;
  Tensor<"attn_qkvb: T[3*hidden]"> attn_qkvb;
  Tensor<"attn_ow: T[hidden hidden]"> attn_ow;
  Tensor<"attn_ob: T[hidden]"> attn_ob;
  Tensor<"attn_nw: T[hidden]"> attn_nw;
  Tensor<"attn_nb: T[hidden]"> attn_nb;
  Tensor<"inter_w: T[intermediate hidden]"> inter_w;
  Tensor<"inter_b: T[intermediate]"> inter_b;
  Tensor<"output_w: T[hidden intermediate]"> output_w;
  Tensor<"output_b: T[hidden]"> output_b;
  Tensor<"norm_w: T[hidden]"> norm_w;
  Tensor<"norm_b: T[hidden]"> norm_b;

  template <typename Pointer>
  [[nodiscard]] LayerWeights<Pointer> weights() const {
    return {attn_qkvw.data(), attn_qkvb.data(), attn_ow.data(), attn_ob.data(),
            attn_nw.data(),   attn_nb.data(),   inter_w.data(), inter_b.data(),
            output_w.data(),  output_b.data(),  norm_w.data(),  norm_b.data()};
  }
};

/// What both passes take. See opforge::LayerShape and opforge::LayerOptions.
struct Inputs {
  Tensors<In> tensors;
  /// A mask that depends on the key alone is read faster than any other.
  In<"attention_mask?: fp32[batch 1 1 length] broadcast unaligned"> key_bias;
  In<"full_attention_mask?: T[...] strided"> mask;
  In<"seed?: int64[1] unaligned"> seed;
  /// Its top left part counts.
  Text<"layout?"> layout;
  Integer<"heads"> heads;
  Flag<"pre_layer_norm"> pre_layer_norm;
  Flag<"recompute_norms"> recompute_norms;
  Flag<"recompute_gelu"> recompute_gelu;
  Flag<"causal"> causal;
  Flag<"exact_gelu"> exact_gelu;
  Flag<"keep_attention_output"> keep_attention_output;
  Real<"attention_dropout"> attention_dropout;
  Real<"hidden_dropout"> hidden_dropout;
  Real<"epsilon"> epsilon;

  /// Finishes the checks. A dry call's shape has no tokens, so that their number stays open.
  [[nodiscard]] LayerShape checked_shape(const Call& call) const {
    const Sizes sizes = tensors.x.sizes();
    const LayerShape shape{.batch = call.is_dry() ? 0 : sizes[0].value(),
                           .length = call.is_dry() ? 0 : sizes[1].value(),
                           .hidden = sizes[2].value(),
                           .heads = heads,
                           .intermediate = tensors.inter_b.size(0).value(),
                           .dtype = tensors.x.dtype(),
                           .pre_layer_norm = pre_layer_norm,
                           .recompute_norms = recompute_norms,
                           .recompute_gelu = recompute_gelu};
    check_shape(shape);
    call.broadcast(mask, {sizes[0], shape.heads, sizes[1], sizes[1]});
    return shape;
  }
  [[nodiscard]] Size saved_bytes(const LayerShape& shape) const {
    return LayerMemory::saved_bytes_for(shape, tensors.x.size(0), tensors.x.size(1));
  }
  [[nodiscard]] LayerTensors with(const TensorMember& saved, void* workspace) const {
    return {tensors.x.data(), tensors.weights<const void*>(), saved.data(), workspace};
  }
  [[nodiscard]] LayerOptions options(const Call& call) const {
    return {.attention = {.layout = layout_for(layout, tensors.x.size(1)),
                          .causal = causal,
                          .key_bias = key_bias.data<float>(),
                          .mask = score_term(mask),
                          .dropout = attention_dropout,
                          .device_seed = seed.data<std::uint64_t>(),
                          .stream = call.stream(),
                          .device = call.device()},
            .hidden_dropout = hidden_dropout,
            .epsilon = epsilon,
            .exact_gelu = exact_gelu,
            .keep_attention_output = keep_attention_output};
  }
};

struct Forward {
  Inputs in;
  Out<"out: T[batch length hidden]"> out;
  Out<"saved: uint8[...]"> saved;

  void run(Call& call) const {
    const LayerShape shape = in.checked_shape(call);
    call.allocate(saved, {in.saved_bytes(shape)});
    void* workspace = call.workspace(LayerMemory::for_forward(shape, {}).workspace_bytes);
    call.launch<LayerLauncher>([&](const LayerLauncher& launcher) {
      launcher.forward(shape, in.with(saved, workspace), out.data(), in.options(call));
    });
  }
};

struct Backward {
  Inputs in;
  In<"saved: uint8[saved_bytes]"> saved;
  In<"of_out: T[batch length hidden]"> of_out;
  /// No other backward pass will read `saved`. A compiled graph cannot promise that.
  Flag<"is_last"> is_last;
  Tensors<Out> of;

  void run(Call& call) const {
    const LayerShape shape = in.checked_shape(call);
    Call::require_shape(saved, {in.saved_bytes(shape)});
    void* workspace = call.workspace(LayerMemory::for_backward(shape, {}, is_last).workspace_bytes);
    call.launch<LayerLauncher>([&](const LayerLauncher& launcher) {
      launcher.backward(shape, in.with(saved, workspace),
                        {of_out.data(), of.x.data(), of.weights<void*>(), is_last},
                        in.options(call));
    });
    if (is_last) {
      call.mark_written(saved);
    }
  }
};

/// For a layer that is being made.
struct CheckSizes {
  Integer<"hidden"> hidden;
  Integer<"heads"> heads;
  Integer<"intermediate"> intermediate;

  void run(Call& /*call*/) const {
    check_shape(LayerShape{.hidden = hidden, .heads = heads, .intermediate = intermediate});
  }
};

}  // namespace

OpFolder transformer_folder() {
  static constexpr std::array<std::string_view, 2> parts = {"transformer", "sparse_attn"};
  const auto op = [](std::string_view name, const char* build_variable) {
    return BuiltinOp{.name = name,
                     .build_variable = build_variable,
                     .self_check = check_transformer,
                     .parts = parts,
                     .needs_cublaslt = true,
                     .reserves_name = true};
  };
  return {.ops = {op("transformer", "DS_BUILD_TRANSFORMER"),
                  op("stochastic_transformer", "DS_BUILD_STOCHASTIC_TRANSFORMER")},
          .functions = {{"transformer_layer", declare<Forward>},
                        {"transformer_layer_backward", declare<Backward>},
                        {"check_layer_sizes", declare<CheckSizes>}}};
}

}  // namespace opforge::internal
