#include "ops/sparse_attn/fused_functions.hpp"

#include "ops/attention/launcher.hpp"
#include "ops/attention/members.hpp"

namespace opforge::internal {
namespace {

void require_rank(const TensorMember& tensor, std::size_t rank, const char* shape) {
  if (tensor.sizes().size() != rank) {
    Call::refuse("{} is {}, and must be {}", tensor.name(), text_of(tensor.sizes()), shape);
  }
}

void require_if_given(const TensorMember& tensor, std::initializer_list<Size> sizes) {
  if (tensor.given()) {
    Call::require_shape(tensor, sizes);
  }
}

QueryValues query_values(const TensorMember& values, const AttentionShape& shape) {
  return {values.data<float>(), shape.heads * shape.queries, shape.queries};
}

float* temporary(const Call& call, std::size_t floats) {
  return static_cast<float*>(call.workspace(static_cast<std::int64_t>(floats * sizeof(float))));
}

/// Past a layout's end, the kernels leave a packed sequence's results alone.
Call::Allocation allocation_for(const AttentionInputs& in) {
  return {.zeroed = in.layout.given() && in.query_starts.given()};
}

void attend(Call& call, const AttentionInputs& in, const TensorMember& out,
            const TensorMember& saved, const auto& add_to_features) {
  in.allocate(call, out, in.q, in.v);
  call.allocate(saved, {in.saved_floats()});
  if (call.is_dry()) {
    return;
  }
  const AttentionShape shape = in.shape();
  AttentionOptions options = in.options(call);
  AttentionFeatures features = in.features();
  add_to_features(features);
  features.scratch = temporary(call, AttentionLauncher::buffers(shape, options, &features).scratch);
  call.launch<AttentionLauncher>([&](const AttentionLauncher& launcher) {
    options.stream = call.stream();
    launcher.forward(shape, in.tensors(out, saved), options, &features);
  });
}

}  // namespace

void CacheMembers::check(Size sequences) const {
  require_if_given(lengths, {sequences});
  require_if_given(starts, {sequences});
  require_if_given(slots, {sequences});
  if (pages.given()) {
    require_rank(pages, 2, "[sequences, pages]");
    Call::require_shape(pages, {sequences, pages.size(1)});
  }
}

Size CacheMembers::keys(const TensorMember& k) const {
  return pages.given() ? pages.size(1) * k.size(2) : k.size(2);
}

std::optional<CacheIndex> CacheMembers::index(const TensorMember& k, std::int64_t appended) const {
  if (!lengths.given()) {
    return std::nullopt;
  }
  return CacheIndex{.count = k.size(0).value(),
                    .lengths = lengths.data<std::int32_t>(),
                    .appended = appended,
                    .starts = starts.data<std::int32_t>(),
                    .slots = slots.data<std::int32_t>(),
                    .pages = pages.data<std::int32_t>(),
                    .pages_stride = pages.given() ? pages.size(1).value() : 0,
                    .page_size = k.size(2).value()};
}

void AttentionInputs::check() const {
  if (query_starts.given()) {
    require_rank(query_starts, 1, "[sequences + 1]");
    if (query_starts.size(0) == 0 || query_starts.size(0) == 1) {
      Call::refuse("cu_seqlens_q is {}, and must have a start and an end",
                   text_of(query_starts.sizes()));
    }
    require_if_given(key_starts, {query_starts.size(0)});
  }
  const Size sequences = query_starts.given() ? packed_count() : q.size(0);
  if (cache.lengths.given()) {
    cache.check(sequences);
  } else if (k.size(0) != q.size(0)) {
    Call::refuse("k is {}, and must have the batch of q, which is {}", text_of(k.sizes()),
                 text_of(q.sizes()));
  }
  if (slopes.sizes().size() == 2) {
    Call::require_shape(slopes, {sequences, q.size(1)});
  } else {
    require_if_given(slopes, {q.size(1)});
  }
}

Size AttentionInputs::packed_count() const {
  return query_starts.given() ? query_starts.size(0) + -1 : 0;
}

Size AttentionInputs::saved_floats() const {
  return AttentionProblem::saved_floats(q.size(0), q.size(1), q.size(2), packed_count());
}

void AttentionInputs::allocate(const Call& call, const TensorMember& result,
                               const TensorMember& like, const TensorMember& sized) const {
  call.allocate(result,
                {like.size(0), like.size(tokens_first ? 2 : 1), like.size(tokens_first ? 1 : 2),
                 sized.size(3)},
                allocation_for(*this));
}

HeadTensor AttentionInputs::result(const TensorMember& tensor) const {
  return {tensor.data(), tensor.stride(0), tensor.stride(tokens_first ? 2 : 1),
          tensor.stride(tokens_first ? 1 : 2)};
}

AttentionShape AttentionInputs::shape() const {
  return {q.size(0).value(),     q.size(1).value(), q.size(2).value(),
          cache.keys(k).value(), q.size(3).value(), q.dtype()};
}

AttentionTensors AttentionInputs::tensors(const TensorMember& out,
                                          const TensorMember& saved) const {
  return {head_tensor(q), head_tensor(k), head_tensor(v), result(out), saved.data<float>()};
}

AttentionOptions AttentionInputs::options(const Call& call) const {
  return {.layout = layout_for(layout, in_corner ? std::optional(q.size(2)) : std::nullopt),
          .scale = scale.optional(),
          .causal = causal,
          .key_bias = key_bias.data<float>(),
          .mask = score_term(mask),
          .bias = score_term(bias),
          .dropout = dropout,
          .device_seed = seed.data<std::uint64_t>(),
          .device = call.device()};
}

AttentionFeatures AttentionInputs::features() const {
  std::optional<PackedSequences> packed;
  if (query_starts.given()) {
    // Without starts of their own, the keys have the queries'.
    const TensorMember& of_keys = key_starts.given() || cache.lengths.given()
                                      ? static_cast<const TensorMember&>(key_starts)
                                      : query_starts;
    packed = {query_starts.data<std::int32_t>(), of_keys.data<std::int32_t>(),
              packed_count().value()};
  }
  return {.key_heads = k.size(1).value(),
          .value_size = v.size(3).value(),
          .alignment = at_bottom_right ? Alignment::bottom_right : Alignment::top_left,
          .window_left = window_left.optional(),
          .window_right = window_right.optional(),
          .softcap = softcap,
          .alibi_slopes = slopes.data<float>(),
          .alibi_stride = slopes.sizes().size() == 2 ? q.size(1).value() : 0,
          .sinks = sinks.data<float>(),
          .packed = packed,
          .cache = cache.index(k, appended),
          .splits = static_cast<int>(splits),
          .deterministic = deterministic};
}

void Attend::run(Call& call) const {
  in.check();
  attend(call, in, out, saved, [](AttentionFeatures& /*features*/) {});
}

void AttendWithLogSums::run(Call& call) const {
  in.check();
  call.allocate(log_sums, in.q.sizes().first(3), allocation_for(in));
  attend(call, in, out, saved, [&](AttentionFeatures& features) {
    features.log_sums = query_values(log_sums, in.shape());
    features.empty_log_sum = static_cast<float>(empty_log_sum);
  });
}

void AttendBackward::run(Call& call) const {
  in.check();
  const Sizes sizes = in.q.sizes();
  Call::require_shape(saved, {in.saved_floats()});
  for (const TensorMember& each : std::initializer_list<TensorMember>{out, of_out}) {
    Call::require_shape(each, {sizes[0], sizes[in.tokens_first ? 2 : 1],
                               sizes[in.tokens_first ? 1 : 2], in.v.size(3)});
  }
  in.allocate(call, of_q, in.q, in.q);
  in.allocate(call, of_k, in.k, in.k);
  in.allocate(call, of_v, in.v, in.v);
  const Size scores = wants_scores ? sizes[0] * sizes[1] * sizes[2] * in.k.size(2) : 0;
  call.allocate(of_terms, {scores + (in.sinks.given() ? sizes[1] : 0)}, {.zeroed = wants_scores});
  if (call.is_dry()) {
    return;
  }
  const AttentionShape shape = in.shape();
  AttentionOptions options = in.options(call);
  AttentionFeatures features = in.features();
  features.log_sum_gradients = query_values(of_log_sums, shape);
  features.sink_gradients = in.sinks.given() ? of_terms.data<float>() + scores.value() : nullptr;
  const AttentionGradients gradients{
      in.result(of_out),
      in.result(of_q),
      in.result(of_k),
      in.result(of_v),
      temporary(call, AttentionLauncher::buffers(shape, options, &features).workspace),
      scores == 0 ? nullptr : of_terms.data<float>()};
  call.launch<AttentionLauncher>([&](const AttentionLauncher& launcher) {
    options.stream = call.stream();
    launcher.backward(shape, in.tensors(out, saved), gradients, options, &features);
  });
}

void AppendToCache::run(Call& call) const {
  cache.check(q.size(0));
  if (cos.given() != sin.given()) {
    Call::refuse("a rotary embedding needs both cos and sin");
  }
  if (cos.given()) {
    require_rank(cos, 2, "[positions, pairs]");
    Call::require_shape(sin, {cos.size(0), cos.size(1)});
    call.allocate(rotated, q.sizes());
  } else {
    call.allocate(rotated, {0});
  }
  call.launch<AttentionLauncher>([&](const AttentionLauncher& launcher) {
    NewTokens tokens{head_tensor(k), head_tensor(v)};
    if (cos.given()) {
      tokens.rotary = {cos.data(),  sin.data(),      cos.size(0).value(), 2 * cos.size(1).value(),
                       interleaved, queries_advance, head_tensor(rotated)};
    }
    launcher.append({q.size(0).value(), q.size(1).value(), q.size(2).value(),
                     cache.keys(k_cache).value(), q.size(3).value(), q.dtype()},
                    {head_tensor(q), head_tensor(k_cache), head_tensor(v_cache)}, tokens,
                    {.stream = call.stream(), .device = call.device()},
                    {.key_heads = k.size(1).value(),
                     .value_size = v.size(3).value(),
                     .cache = cache.index(k_cache, k.size(2).value())});
  });
}

}  // namespace opforge::internal
