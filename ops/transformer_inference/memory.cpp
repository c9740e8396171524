#include "ops/transformer_inference/memory.hpp"

#include <algorithm>
#include <bit>

#include "ops/attention/launcher.hpp"
#include "ops/host/gemm.hpp"
#include "ops/transformer_inference/arguments.hpp"
#include "ops/transformer_inference/validation.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using Half = std::uint16_t;

class Parts {
 public:
  explicit Parts(void* start) : start_(std::bit_cast<std::uintptr_t>(start)) {}

  template <typename T>
  T* take(std::size_t count) {
    T* part = std::bit_cast<T*>(start_ + size_);
    size_ += rounded_up(static_cast<std::int64_t>(count * sizeof(T)), 256);
    return part;
  }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::uintptr_t start_;
  std::size_t size_ = 0;
};

std::int64_t pass_tokens_for(const GenerationSettings& settings) {
  constexpr std::int64_t usual_rows = 4096;
  const std::int64_t tokens = std::max<std::int64_t>(settings.prompt_length - 1, 1);
  return pieces(tokens, pieces(tokens, std::max<std::int64_t>(usual_rows / settings.batch, 1)));
}

/// A window only makes them smaller.
AttentionBuffers attentions_buffers(const LanguageModel& model, const GenerationSettings& settings,
                                    std::int64_t pass_tokens) {
  AttentionBuffers most;
  const std::int64_t last_pass =
      std::max<std::int64_t>((settings.prompt_length - 1) % pass_tokens, 1);
  for (const std::int64_t count : {std::int64_t{1}, last_pass, pass_tokens}) {
    const auto [shape, features] = attention_for(model, settings, count);
    const AttentionBuffers buffers = AttentionLauncher::buffers(shape, {.causal = true}, &features);
    most.saved = std::max(most.saved, buffers.saved);
    most.scratch = std::max(most.scratch, buffers.scratch);
  }
  return most;
}

}  // namespace

std::pair<AttentionShape, AttentionFeatures> attention_for(const LanguageModel& model,
                                                           const GenerationSettings& settings,
                                                           std::int64_t count) {
  return {{settings.batch, model.heads, count, settings.max_length, model.head_size, model.dtype},
          {.key_heads = model.key_heads,
           .alignment = Alignment::bottom_right,
           .softcap = model.attention_softcap,
           .cache = CacheIndex{.count = settings.batch, .appended = count}}};
}

DecoderMemory::DecoderMemory(const LanguageModel& model, const GenerationSettings& settings,
                             void* workspace)
    : pass_tokens(pass_tokens_for(settings)) {
  const std::int64_t batch = settings.batch;
  Parts all(workspace);
  cached = all.take<int>(batch);
  has_ended = all.take<int>(batch);
  no_padding = all.take<int>(batch);
  arrivals = all.take<unsigned>(1);
  parts_there = all.take<unsigned>(most_blocks);
  seen = settings.sampling.repetition_penalty != 1
             ? all.take<unsigned>(batch * decoder::seen_words(static_cast<int>(model.vocabulary)))
             : nullptr;
  cleared_bytes = all.size();

  phases = all.take<decoder::Phase>(most_phases(model.layers.size()));
  parts = all.take<float>(std::size_t{most_blocks} * decoder::most_heads_together *
                          decoder::AttentionTeams::part_floats(static_cast<int>(model.head_size)));
  layers_keys_bytes =
      batch * model.key_heads * settings.max_length * model.head_size * sizeof(Half);
  cache = all.take<std::byte>(2 * model.layers.size() * layers_keys_bytes);

  const std::int64_t rows = batch * pass_tokens;
  const std::int64_t widest = std::max(model.hidden, model.embedding_size.value_or(0));
  const std::int64_t queries = model.heads * model.head_size;
  const std::int64_t all_heads = queries + 2 * model.key_heads * model.head_size;
  hidden = all.take<Half>(rows * model.hidden);
  second_hidden = all.take<Half>(model.order == LayerOrder::parallel ? rows * model.hidden : 0);
  branch = all.take<Half>(rows * widest);
  heads = all.take<Half>(rows * all_heads);
  attended = all.take<Half>(rows * queries);
  activated = all.take<Half>(rows * model.intermediate);

  normalized = all.take<Half>(rows * widest);
  const std::int64_t outputs = std::max({widest, all_heads, 2 * model.intermediate});
  products = all.take<Half>(std::max(rows * outputs, batch * rounded_up(model.vocabulary, 8)));
  gemms_workspace = all.take<std::byte>(Gemm::workspace_bytes);
  constexpr std::int64_t most_dequantized = 1 << 25;
  const std::int64_t largest = std::max({outputs, model.vocabulary}) * std::max(widest, queries);
  dequantized_count =
      is_quantized(quantized_format_of(model)) ? std::min(largest, most_dequantized) : 0;
  dequantized = all.take<Half>(dequantized_count);
  const AttentionBuffers buffers = attentions_buffers(model, settings, pass_tokens);
  attentions_saved = all.take<float>(buffers.saved);
  attentions_scratch = all.take<float>(buffers.scratch);
  size = all.size();
}

}  // namespace opforge::internal
