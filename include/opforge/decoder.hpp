#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "opforge/builder.hpp"
#include "opforge/gated_activation.hpp"
#include "opforge/norm.hpp"

// Generating text with a language model. Weights stay where the caller has them: in device memory,
// contiguous, and aligned to 16 bytes. They have the model's dtype unless a comment says otherwise.

namespace opforge {

namespace internal {
class DecoderLauncher;
class GenerationState;
}  // namespace internal

enum class WeightFormat : std::uint8_t {
  /// [outputs, inputs], as in torch.nn.Linear.
  plain,
  /// [inputs, outputs], as in GPT-2. It is not for the head, a gated MLP, or separate queries.
  transposed,
  /// [outputs, inputs] signed codes. A weight is its code times its group's step.
  int8,
  /// Two signed codes in a byte, the earlier in the high half. A weight is code * step + origin.
  int4,
};

struct LinearWeights {
  const void* weight = nullptr;
  /// Optional.
  const void* bias = nullptr;
  WeightFormat format = WeightFormat::plain;
  /// For codes: [outputs, inputs / group_size] steps, or for int4 pairs of step and origin.
  const float* scales = nullptr;
  /// For codes: 64 or 128. It divides the number of inputs.
  int group_size = 0;
};

/// Both are optional.
struct NormWeights {
  const void* weight = nullptr;
  const void* bias = nullptr;
};

/// Element i of a head pairs with element i + `pairs`. Later elements are not rotated.
struct RotaryFrequencies {
  /// For each pair, the angle that one position adds.
  const float* frequencies = nullptr;
  std::int64_t pairs = 0;
  /// It multiplies the cosines and sines.
  double factor = 1;
};

/// Matrices that take the same input must have the same format and group size.
struct DecoderLayer {
  NormWeights attention_norm{};
  /// Without `key` and `value`, `query` gives all three.
  LinearWeights query{};
  LinearWeights key{};
  LinearWeights value{};
  /// The weights of an RMSNorm over each head, before the rotation. Give both or neither.
  const void* query_norm = nullptr;
  const void* key_norm = nullptr;
  RotaryFrequencies rotary{};
  /// Of the scores. The default is 1 / sqrt(head size).
  std::optional<double> scale{};
  /// The most keys that a token sees, with its own.
  std::optional<std::int64_t> window{};
  LinearWeights output{};

  NormWeights mlp_norm{};
  /// The MLP is down(activation(gate) * up), or without a gate down(activation(up)).
  LinearWeights gate{};
  LinearWeights up{};
  LinearWeights down{};

  /// For the results of attention and of the MLP, before they join the residual, as in Gemma.
  std::optional<NormWeights> attention_result_norm{};
  std::optional<NormWeights> mlp_result_norm{};
};

enum class LayerOrder : std::uint8_t {
  /// x += attention(norm(x)), and then x += mlp(norm(x)).
  norm_first,
  /// x = norm(x + attention(x)), and then x = norm(x + mlp(x)).
  norm_last,
  /// x += attention(norm(x)) + mlp(norm(x)).
  parallel,
};

/// All sizes but the vocabulary and the numbers of heads are multiples of 8.
struct LanguageModel {
  /// fp16, or from sm_80 on bf16.
  DType dtype = DType::bf16;
  /// Up to 2^20.
  std::int64_t vocabulary = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  /// Up to 256.
  std::int64_t head_size = 0;
  /// Where one matrix gives queries, keys and values, each head's three lie together, as in
  /// GPT-NeoX. Otherwise all queries come first, and then all keys.
  bool joins_by_head = false;

  LayerOrder order = LayerOrder::norm_first;
  Activation activation = Activation::silu;
  NormKind norm = NormKind::rms;
  double epsilon = 1e-6;
  /// It is added to every norm's weight.
  double weight_offset = 0;
  /// Unless 0, a scaled score or a logit s becomes softcap * tanh(s / softcap).
  double attention_softcap = 0;
  double logit_softcap = 0;

  /// [vocabulary, hidden], or [vocabulary, embedding_size] if that is given. Then the two
  /// projections lead to the hidden size and back, as in OPT.
  const void* embedding = nullptr;
  double embedding_factor = 1;
  std::optional<std::int64_t> embedding_size{};
  LinearWeights project_in{};
  LinearWeights project_out{};
  /// Optional: [positions, hidden].
  const void* position_embedding = nullptr;
  std::int64_t positions = 0;

  std::vector<DecoderLayer> layers{};
  std::optional<NormWeights> final_norm{};
  LinearWeights head{};
};

/// The penalty, the temperature and the three filters apply in that order.
struct Sampling {
  /// With 0, the likeliest token is taken.
  double temperature = 0;
  /// With 0, there is no such limit.
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  /// A token that the sequence has already, its padding included, becomes less likely by this.
  double repetition_penalty = 1;
  std::uint64_t seed = 0;
};

struct GenerationSettings {
  std::int64_t batch = 1;
  /// Both count the padding. The second also counts the prompt.
  std::int64_t prompt_length = 0;
  std::int64_t max_length = 0;
  Sampling sampling{};
  /// Up to 32. After one of them, a sequence gets only `pad_token`.
  std::vector<std::int64_t> end_tokens{};
  std::int64_t pad_token = 0;
  /// No end token is chosen while the sequences are shorter than this.
  std::int64_t min_length = 0;
  int device = infer_device;
};

struct GenerationTensors {
  /// [batch, max_length], starting with the prompts. Each step writes the next column. It may be
  /// pinned host memory. A token outside the vocabulary counts as the nearest that is not.
  std::int64_t* tokens = nullptr;
  /// Optional, by sequence: how many of its first tokens are padding.
  const std::int32_t* padding = nullptr;
  /// [batch, the vocabulary rounded up to 8]. A step leaves its logits there, after the penalty.
  float* logits = nullptr;
  /// `Decoder::workspace_bytes`, aligned to 256. It holds the cache of keys and values.
  void* workspace = nullptr;
};

/// Sequences that are being continued. The weights and tensors must last until its work is done.
class OPFORGE_API Generation {
 public:
  /// Queues the choice of each sequence's next token. A sequence whose logits are not finite gets
  /// -1, and ends. Past `max_length`, a step changes no token.
  ///
  /// The position is kept on the GPU, so a CUDA graph of one step serves for all.
  void step(Stream stream) const;
  /// Whether one kernel runs the whole model. If not, a step is many launches, and a graph pays.
  [[nodiscard]] bool is_fused() const;

 private:
  friend class Decoder;
  explicit Generation(std::shared_ptr<const internal::GenerationState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const internal::GenerationState> state_;
};

/// The op `transformer_inference`. Threads may share it, and its results repeat bit for bit.
class OPFORGE_API Decoder {
 public:
  explicit Decoder(const Builder& builder = Builder());

  static std::size_t workspace_bytes(const LanguageModel& model,
                                     const GenerationSettings& settings);

  /// Queues the reading of the prompts. If an argument is wrong, it throws before it queues any.
  /// This cannot be captured in a graph.
  [[nodiscard]] Generation start(const LanguageModel& model, const GenerationSettings& settings,
                                 const GenerationTensors& tensors, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const internal::DecoderLauncher> launcher_;
};

}  // namespace opforge
