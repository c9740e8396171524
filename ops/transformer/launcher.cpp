#include "ops/transformer/launcher.hpp"

#include <bit>

#include "ops/host/gemm.hpp"
#include "ops/transformer/memory.hpp"
#include "ops/transformer/validation.hpp"

// With A and F the branches, and D dropout:
//
//   pre-LN    first_sum = x + D(A(outer(x)))    out = first_sum + D(F(middle(first_sum)))
//   post-LN   first_sum = x + D(A(x))           y = middle(first_sum)    out = outer(y + D(F(y)))

namespace opforge::internal {
namespace {

constexpr int ranges_of_widths = std::bit_width<unsigned>(transformer::most_norm_vectors);

/// What both passes have, once their arguments are checked.
struct Call {
  const LayerShape& shape;
  const LayerTensors& tensors;
  const LayerWeights<const void*>& weights = tensors.weights;
  LayerMemory memory;
  AttentionOptions attention_options;
  /// cuBLASLt allocates and loads when it likes.
  OutsideCapture outside_capture;
  Gemm gemm;
  KernelQueue queue;

  Gemm::Sizes to_qkv{shape.hidden, 3 * shape.hidden};
  Gemm::Sizes from_context{shape.hidden, shape.hidden};
  Gemm::Sizes widening{shape.hidden, shape.intermediate};
  Gemm::Sizes narrowing{shape.intermediate, shape.hidden};

  Call(const LayerKernels& kernels, const LayerShape& the_shape, const LayerTensors& the_tensors,
       const LayerOptions& options, const LayerMemory& the_memory, int device)
      : shape(the_shape),
        tensors(the_tensors),
        memory(the_memory),
        attention_options(options.attention),
        gemm(device, shape.dtype, shape.batch * shape.length, memory.gemm_workspace,
             options.attention.stream),
        queue(kernels, shape, options, device) {
    attention_options.device = device;
  }

  /// One of `parts` that lie side by side in each row.
  [[nodiscard]] HeadTensor heads(const std::byte* matrix, int part, int parts) const {
    return {matrix + part * shape.hidden * element_size(shape.dtype),
            shape.length * parts * shape.hidden, shape.hidden / shape.heads, parts * shape.hidden};
  }
  [[nodiscard]] AttentionTensors attention_tensors() const {
    return {heads(memory.qkv, 0, 3), heads(memory.qkv, 1, 3), heads(memory.qkv, 2, 3),
            heads(memory.context, 0, 1), memory.attention_saved};
  }
  [[nodiscard]] const void* attention_input() const {
    return shape.pre_layer_norm ? memory.before_attention : tensors.input;
  }
  void normalize(void* output, const void* input, const void* weight, const void* bias,
                 transformer::Moments* moments = nullptr) const {
    queue.add_and_normalize(
        {.input = input, .output = output, .weight = weight, .bias = bias, .moments = moments});
  }
};

/// From the output's gradient to that of the feed-forward branch's output, which it returns.
const void* start_backward(Call& call, const LayerGradients& gradients) {
  const LayerWeights<void*>& of = gradients.weights;
  const transformer::Dropout dropout = call.queue.dropout(Branch::feed_forward);
  call.queue.leave_sums_at(call.memory.early_partials);
  if (call.shape.pre_layer_norm) {
    void* dropped = dropout.seed == nullptr ? nullptr : gradients.input;
    call.queue.dropout_backward({.gradient = gradients.output,
                                 .output = dropped,
                                 .width = static_cast<int>(call.shape.hidden),
                                 .dropout = dropout},
                                of.output_b);
    return dropped == nullptr ? gradients.output : dropped;
  }
  call.queue.normalize_backward({.gradient = gradients.output,
                                 .input = call.memory.second_sum,
                                 .weight = call.weights.norm_w,
                                 .moments = call.memory.outer_moments,
                                 .of_input = gradients.input,
                                 .of_branch = call.memory.narrow,
                                 .dropout = dropout},
                                {of.norm_w, of.norm_b, of.output_b});
  return call.memory.narrow;
}

/// On to the gradients of the first sum, in `gradients.input`, and of the attention branch's
/// output, in `narrow`.
void through_feed_forward(Call& call, const LayerGradients& gradients, const void* of_branch) {
  const LayerWeights<void*>& of = gradients.weights;
  const LayerMemory& memory = call.memory;
  if (call.shape.recompute_gelu) {
    call.queue.gelu(memory.after_gelu, memory.before_gelu);
  }
  call.gemm.of_weight(call.narrowing, of.output_w, of_branch, memory.after_gelu);
  call.gemm.of_input(call.narrowing, memory.wide, of_branch, call.weights.output_w);
  call.queue.gelu_backward(memory.wide, memory.before_gelu, of.inter_b);
  call.queue.leave_sums_at(memory.late_partials);
  if (call.shape.recompute_norms) {
    call.normalize(memory.before_feed_forward, memory.first_sum, call.weights.attn_nw,
                   call.weights.attn_nb);
  }
  call.gemm.of_weight(call.widening, of.inter_w, memory.wide, memory.before_feed_forward);
  // The residual's gradient joins after the norm's, or else before it.
  const bool is_pre = call.shape.pre_layer_norm;
  void* of_normalised = is_pre ? memory.narrow : gradients.input;
  call.gemm.of_input(call.widening, of_normalised, memory.wide, call.weights.inter_w, !is_pre);
  call.queue.normalize_backward({.gradient = of_normalised,
                                 .input = memory.first_sum,
                                 .weight = call.weights.attn_nw,
                                 .moments = memory.middle_moments,
                                 .bypass = is_pre ? gradients.output : nullptr,
                                 .of_input = gradients.input,
                                 .of_branch = memory.narrow,
                                 .dropout = call.queue.dropout(Branch::attention)},
                                {of.attn_nw, of.attn_nb, of.attn_ob});
}

/// From the gradient of Q, K and V, in `wide`.
void through_projections(Call& call, const LayerGradients& gradients) {
  const LayerWeights<void*>& of = gradients.weights;
  const LayerMemory& memory = call.memory;
  const bool is_pre = call.shape.pre_layer_norm;
  if (is_pre && call.shape.recompute_norms) {
    call.normalize(memory.before_attention, call.tensors.input, call.weights.norm_w,
                   call.weights.norm_b);
  }
  if (!call.gemm.of_weight_and_bias(call.to_qkv, of.attn_qkvw, of.attn_qkvb, memory.wide,
                                    call.attention_input())) {
    call.gemm.of_weight(call.to_qkv, of.attn_qkvw, memory.wide, call.attention_input());
    call.queue.dropout_backward(
        {.gradient = memory.wide, .width = static_cast<int>(call.to_qkv.outputs)}, of.attn_qkvb);
  }
  call.gemm.of_input(call.to_qkv, is_pre ? memory.narrow : gradients.input, memory.wide,
                     call.weights.attn_qkvw, !is_pre);
  if (is_pre) {
    call.queue.normalize_backward({.gradient = memory.narrow,
                                   .input = call.tensors.input,
                                   .weight = call.weights.norm_w,
                                   .moments = memory.outer_moments,
                                   .bypass = gradients.input,
                                   .of_input = gradients.input},
                                  {of.norm_w, of.norm_b, nullptr});
  }
}

}  // namespace

LayerLauncher::LayerLauncher(Session& session) : attention_(session) {
  const auto module = session.module(session.catalog().open_builtin("transformer"));
  for (const DTypeInfo& info : compute_dtypes) {
    for (int range = 0; range < ranges_of_widths; ++range) {
      kernels_.emplace_back(*module, info.dtype, 1 << range);
    }
  }
}

const LayerKernels& LayerLauncher::kernels_for(const LayerShape& shape) const {
  return kernels_[static_cast<int>(shape.dtype) * ranges_of_widths +
                  std::countr_zero<unsigned>(norm_vectors_for(shape.hidden))];
}

void LayerLauncher::forward(const LayerShape& shape, const LayerTensors& tensors, void* output,
                            const LayerOptions& options) const {
  const int device = check_call(shape, tensors, output, options);
  if (shape.batch * shape.length == 0) {
    return;
  }
  const DeviceScope scope(device);
  const LayerKernels& kernels = kernels_for(shape);
  const Call call(kernels, shape, tensors, options, LayerMemory::for_forward(shape, tensors),
                  device);
  const auto& weights = tensors.weights;
  const LayerMemory& memory = call.memory;
  attention_.prepare(attention_shape(shape), call.attention_tensors(), nullptr,
                     call.attention_options, {kernels.add_and_normalize.get(), kernels.gelu.get()});

  const bool is_pre = shape.pre_layer_norm;
  if (is_pre) {
    call.normalize(memory.before_attention, tensors.input, weights.norm_w, weights.norm_b,
                   memory.outer_moments);
  }
  call.gemm.forward(call.to_qkv, memory.qkv, call.attention_input(), weights.attn_qkvw,
                    weights.attn_qkvb);
  attention_.forward(attention_shape(shape), call.attention_tensors(), call.attention_options);
  call.gemm.forward(call.from_context, memory.first_sum, memory.context, weights.attn_ow,
                    weights.attn_ob);
  call.queue.add_and_normalize({.input = tensors.input,
                                .sum = memory.first_sum,
                                .output = memory.before_feed_forward,
                                .weight = weights.attn_nw,
                                .bias = weights.attn_nb,
                                .moments = memory.middle_moments,
                                .dropout = call.queue.dropout(Branch::attention)});

  if (options.exact_gelu ||
      !call.gemm.forward_with_gelu(call.widening, memory.after_gelu, memory.before_gelu,
                                   memory.before_feed_forward, weights.inter_w, weights.inter_b)) {
    call.gemm.forward(call.widening, memory.before_gelu, memory.before_feed_forward,
                      weights.inter_w, weights.inter_b);
    call.queue.gelu(memory.after_gelu, memory.before_gelu);
  }
  void* second_sum = is_pre ? output : memory.second_sum;
  call.gemm.forward(call.narrowing, second_sum, memory.after_gelu, weights.output_w,
                    weights.output_b);
  call.queue.add_and_normalize({.input = is_pre ? memory.first_sum : memory.before_feed_forward,
                                .sum = second_sum,
                                .output = is_pre ? nullptr : output,
                                .weight = weights.norm_w,
                                .bias = weights.norm_b,
                                .moments = memory.outer_moments,
                                .dropout = call.queue.dropout(Branch::feed_forward)});
}

void LayerLauncher::backward(const LayerShape& shape, const LayerTensors& tensors,
                             const LayerGradients& gradients, const LayerOptions& options) const {
  const int device = check_call(shape, tensors, gradients, options);
  const DeviceScope scope(device);
  if (shape.batch * shape.length == 0) {
    for (const auto& [name, data, count] : parameters_of(shape, gradients.weights)) {
      driver().check(
          driver().queue_fill(std::bit_cast<CUdeviceptr>(data), 0,
                              count * element_size(shape.dtype) / 4, options.attention.stream),
          "clear a gradient");
    }
    return;
  }
  const LayerKernels& kernels = kernels_for(shape);
  Call call(kernels, shape, tensors, options,
            LayerMemory::for_backward(shape, tensors, gradients.may_overwrite_saved), device);
  const LayerMemory& memory = call.memory;
  std::byte* of_context =
      memory.wide + 3 * shape.batch * shape.length * shape.hidden * element_size(shape.dtype);
  const AttentionGradients of_attention{call.heads(of_context, 0, 1), call.heads(memory.wide, 0, 3),
                                        call.heads(memory.wide, 1, 3),
                                        call.heads(memory.wide, 2, 3), memory.attention_workspace};
  attention_.prepare(attention_shape(shape), call.attention_tensors(), &of_attention,
                     call.attention_options,
                     {kernels.normalize_backward.get(), kernels.gelu_backward.get(),
                      kernels.dropout_backward.get(), kernels.finish_sums.get()});

  through_feed_forward(call, gradients, start_backward(call, gradients));
  call.gemm.of_weight(call.from_context, gradients.weights.attn_ow, memory.narrow, memory.context);
  call.gemm.of_input(call.from_context, of_context, memory.narrow, tensors.weights.attn_ow);
  attention_.backward(attention_shape(shape), call.attention_tensors(), of_attention,
                      call.attention_options);
  through_projections(call, gradients);
  call.queue.finish_sums();
}

}  // namespace opforge::internal
