#include "ops/attention/launcher.hpp"
#include "ops/attention/members.hpp"
#include "ops/folder.hpp"
#include "ops/sparse_attn/block_functions.hpp"

namespace opforge::internal {
namespace {

struct NewLayout {
  In<"blocks: uint8[heads rows columns] host unaligned"> blocks;
  Integer<"block_size", least_int> block_size;
  NewObject<"layout", KeyedLayout> layout;
  NewText<"key"> key;

  void run(Call& /*call*/) const {
    const auto side = [&](std::size_t axis) {
      return static_cast<int>(std::min(blocks.size(axis).value(), largest_int));
    };
    layout.set(keyed_layout(std::span(blocks.data<std::uint8_t>(), blocks.count().value()), side(0),
                            side(1), side(2), static_cast<int>(block_size)));
    key.argument().text = layout->key;
  }
};

/// For a backward pass that is yet to come.
struct HoldLayout {
  Text<"key"> key;
  NewObject<"layout", KeyedLayout> layout;

  void run(Call& /*call*/) const { layout.set(layout_with(key)); }
};

/// What both passes take. See opforge::AttentionOptions.
struct Inputs {
  In<"q: T[batch heads queries size] rows"> q;
  In<"k: T[batch heads keys size] rows"> k;
  In<"v: T[batch heads keys size] rows"> v;
  In<"key_padding_mask?: fp32[batch keys] broadcast unaligned"> key_bias;
  In<"mask?: T[batch heads queries keys] broadcast strided"> mask;
  In<"bias?: T[batch heads queries keys] broadcast strided"> bias;
  In<"seed?: int64[1] unaligned"> seed;
  Text<"layout?"> layout;
  /// The layout may be larger than the tensors, and its top left part counts.
  Flag<"in_corner"> in_corner;
  Real<"scale?"> scale;
  Flag<"causal"> causal;
  Real<"dropout"> dropout;

  [[nodiscard]] Size saved_floats() const {
    return AttentionLauncher::saved_floats(q.size(0), q.size(1), q.size(2));
  }
  [[nodiscard]] AttentionShape shape() const {
    return {q.size(0).value(), q.size(1).value(), q.size(2).value(),
            k.size(2).value(), q.size(3).value(), q.dtype()};
  }
  [[nodiscard]] AttentionTensors tensors(const TensorMember& out, const TensorMember& saved) const {
    return {head_tensor(q), head_tensor(k), head_tensor(v), head_tensor(out), saved.data<float>()};
  }
  [[nodiscard]] AttentionOptions options(const Call& call) const {
    return {.layout = layout_for(layout, in_corner ? std::optional(q.size(2)) : std::nullopt),
            .scale = scale.optional(),
            .causal = causal,
            .key_bias = key_bias.data<float>(),
            .mask = score_term(mask),
            .bias = score_term(bias),
            .dropout = dropout,
            .device_seed = seed.data<std::uint64_t>(),
            .stream = call.stream(),
            .device = call.device()};
  }
};

struct Forward {
  Inputs in;
  Out<"out: T[batch heads queries size]"> out;
  Out<"saved: fp32[...]"> saved;

  void run(Call& call) const {
    call.allocate(saved, {in.saved_floats()});
    call.launch<AttentionLauncher>([&](const AttentionLauncher& launcher) {
      launcher.forward(in.shape(), in.tensors(out, saved), in.options(call));
    });
  }
};

struct Backward {
  Inputs in;
  In<"out: T[batch heads queries size] rows"> out;
  In<"saved: fp32[saved_floats]"> saved;
  In<"of_out: T[batch heads queries size] rows"> of_out;
  /// Otherwise `of_scores` is empty.
  Flag<"wants_scores"> wants_scores;
  Out<"of_q: T[batch heads queries size]"> of_q;
  Out<"of_k: T[batch heads keys size]"> of_k;
  Out<"of_v: T[batch heads keys size]"> of_v;
  Out<"of_scores: fp32[...]"> of_scores;

  void run(Call& call) const {
    Call::require_shape(saved, {in.saved_floats()});
    const Sizes sizes = out.sizes();
    if (wants_scores) {
      call.allocate(of_scores, {sizes[0], sizes[1], sizes[2], in.k.size(2)}, {.zeroed = true});
    } else {
      call.allocate(of_scores, {0});
    }
    void* workspace = call.workspace(
        sizeof(float) * AttentionLauncher::workspace_floats(sizes[0], sizes[1], sizes[2]));
    call.launch<AttentionLauncher>([&](const AttentionLauncher& launcher) {
      launcher.backward(
          in.shape(), in.tensors(out, saved),
          {head_tensor(of_out), head_tensor(of_q), head_tensor(of_k), head_tensor(of_v),
           static_cast<float*>(workspace), of_scores.data<float>()},
          in.options(call));
    });
  }
};

}  // namespace

OpFolder sparse_attn_folder() {
  return {.ops = {{.name = "sparse_attn",
                   .build_variable = "DS_BUILD_SPARSE_ATTN",
                   .self_check = check_sparse_attn,
                   .reserves_name = true}},
          .functions = {{"new_layout", declare<NewLayout>},
                        {"hold_layout", declare<HoldLayout>},
                        {"attention", declare<Forward>},
                        {"attention_backward", declare<Backward>},
                        {"sparse_of_product", declare<SparseOfProduct>},
                        {"product_with_sparse", declare<ProductWithSparse>},
                        {"sparse_softmax", declare<SparseSoftmax>},
                        {"sparse_softmax_backward", declare<SparseSoftmaxBackward>}}};
}

}  // namespace opforge::internal
