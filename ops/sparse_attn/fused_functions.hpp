#pragma once

#include "opforge/attention.hpp"
#include "ops/call/call.hpp"

// The fused attention's functions. See opforge/attention.hpp for what the members mean.

namespace opforge::internal {

/// With `lengths`, k and v are a cache.
struct CacheMembers {
  In<"lengths?: int32[...] unaligned"> lengths;
  In<"starts?: int32[...] unaligned"> starts;
  In<"slots?: int32[...] unaligned"> slots;
  In<"pages?: int32[...] unaligned"> pages;

  void check(Size sequences) const;
  /// The most that one sequence can have.
  [[nodiscard]] Size keys(const TensorMember& k) const;
  [[nodiscard]] std::optional<CacheIndex> index(const TensorMember& k, std::int64_t appended) const;
};

/// What both passes take.
struct AttentionInputs {
  In<"q: T[batch heads queries size] rows"> q;
  In<"k: T[key_batch key_heads keys size] rows"> k;
  In<"v: T[key_batch key_heads keys value_size] rows"> v;
  In<"key_padding_mask?: fp32[batch keys] broadcast unaligned"> key_bias;
  In<"mask?: T[batch heads queries keys] broadcast strided"> mask;
  In<"bias?: T[batch heads queries keys] broadcast strided"> bias;
  In<"sinks?: fp32[heads] unaligned"> sinks;
  In<"seed?: int64[1] unaligned"> seed;
  In<"alibi_slopes?: fp32[...] unaligned"> slopes;
  In<"cu_seqlens_q?: int32[...] unaligned"> query_starts;
  In<"cu_seqlens_k?: int32[...] unaligned"> key_starts;
  CacheMembers cache;
  Text<"layout?"> layout;
  /// The layout may be larger than the tensors, and its top left part counts.
  Flag<"in_corner"> in_corner;
  Real<"scale?"> scale;
  Flag<"causal"> causal;
  Real<"dropout"> dropout;
  Flag<"at_bottom_right"> at_bottom_right;
  Integer<"window_left?", 0, largest_integer> window_left;
  Integer<"window_right?", 0, largest_integer> window_right;
  Real<"softcap"> softcap;
  Integer<"appended"> appended;
  Integer<"splits"> splits;
  Flag<"deterministic"> deterministic;
  /// The results and the gradients are then [batch, length, heads, size].
  Flag<"tokens_first"> tokens_first;

  /// What the rules cannot say.
  void check() const;
  [[nodiscard]] Size packed_count() const;
  [[nodiscard]] Size saved_floats() const;
  /// Allocates a result with the batch, heads and length of `like`, and the head size of `sized`.
  void allocate(const Call& call, const TensorMember& result, const TensorMember& like,
                const TensorMember& sized) const;
  [[nodiscard]] HeadTensor result(const TensorMember& tensor) const;

  [[nodiscard]] AttentionShape shape() const;
  [[nodiscard]] AttentionTensors tensors(const TensorMember& out, const TensorMember& saved) const;
  [[nodiscard]] AttentionOptions options(const Call& call) const;
  [[nodiscard]] AttentionFeatures features() const;
};

struct Attend {
  AttentionInputs in;
  Out<"out: T[...]"> out;
  Out<"saved: fp32[...]"> saved;

  void run(Call& call) const;
};

struct AttendWithLogSums {
  AttentionInputs in;
  Real<"empty_lse"> empty_log_sum;
  Out<"out: T[...]"> out;
  Out<"lse: fp32[...]"> log_sums;
  Out<"saved: fp32[...]"> saved;

  void run(Call& call) const;
};

struct AttendBackward {
  AttentionInputs in;
  In<"out: T[...] rows"> out;
  In<"saved: fp32[saved_floats]"> saved;
  In<"of_out: T[...] rows"> of_out;
  In<"of_lse?: fp32[batch heads queries] unaligned"> of_log_sums;
  /// Whether `of_terms` starts with the scores' gradients.
  Flag<"wants_scores"> wants_scores;
  Out<"of_q: T[...]"> of_q;
  Out<"of_k: T[...]"> of_k;
  Out<"of_v: T[...]"> of_v;
  /// With sinks, their gradients come after the scores'.
  Out<"of_terms: fp32[...]"> of_terms;

  void run(Call& call) const;
};

struct AppendToCache {
  In<"q: T[batch heads queries size] rows"> q;
  In<"k: T[batch key_heads appended size] rows"> k;
  In<"v: T[batch key_heads appended value_size] rows"> v;
  InOut<"k_cache: T[count key_heads keys size] rows"> k_cache;
  InOut<"v_cache: T[count key_heads keys value_size] rows"> v_cache;
  CacheMembers cache;
  In<"cos?: T[...] unaligned"> cos;
  In<"sin?: T[...] unaligned"> sin;
  Flag<"interleaved"> interleaved;
  Flag<"queries_advance"> queries_advance;
  /// Empty without the tables.
  Out<"rotated: T[...]"> rotated;

  void run(Call& call) const;
};

}  // namespace opforge::internal
