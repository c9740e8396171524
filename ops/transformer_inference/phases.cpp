#include "ops/transformer_inference/phases.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/transformer_inference/validation.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using decoder::Phase;

int narrow(std::int64_t size) {
  return static_cast<int>(size);
}

/// A row for each token.
struct Rows {
  void* data;
  std::int64_t width;
};

struct Linear {
  const LinearWeights& weights;
  std::int64_t outputs;
};

class PhaseList {
 public:
  PhaseList(const LanguageModel& model, const DecoderMemory& memory, float* logits)
      : model_(model), memory_(memory), hidden_{memory.hidden, model.hidden} {
    const Rows narrowed{memory.branch, model.embedding_size.value_or(0)};
    const Rows embedded = model.embedding_size ? narrowed : hidden_;
    add(Phase::Kind::embed, model.embedding, embedded.width, embedded);
    if (model.embedding_size) {
      multiply(narrowed, {{model.project_in, model.hidden}}, hidden_);
    }
    if (model.position_embedding != nullptr) {
      add(Phase::Kind::add_positions, model.position_embedding, model.hidden, hidden_).residual =
          hidden_.data;
    }
    for (std::size_t index = 0; index < model.layers.size(); ++index) {
      add_layer(model.layers[index], memory.cache + 2 * index * memory.layers_keys_bytes);
    }
    const std::size_t after_layers = phases_.size();
    if (model.embedding_size) {
      multiply(hidden_, {{model.project_out, narrowed.width}}, narrowed);
    }
    multiply(embedded, {{model.head, model.vocabulary}}, {logits, rounded_up(model.vocabulary, 8)})
        .product.gives_logits = true;
    if (model.final_norm) {
      phases_[after_layers].norm = norm_of(*model.final_norm);
    }
  }

  [[nodiscard]] std::vector<Phase> take() { return std::move(phases_); }

 private:
  [[nodiscard]] decoder::Norm norm_of(const NormWeights& weights) const {
    using Kind = decoder::Norm::Kind;
    return {weights.weight, weights.bias, model_.norm == NormKind::rms ? Kind::rms : Kind::layer};
  }
  [[nodiscard]] decoder::Norm norm_before(const NormWeights& weights) const {
    return model_.order == LayerOrder::norm_last ? decoder::Norm{} : norm_of(weights);
  }

  Phase& add(Phase::Kind kind, const void* input, std::int64_t inputs, Rows output) {
    Phase& phase = phases_.emplace_back();
    phase.kind = kind;
    phase.input = input;
    phase.inputs = narrow(inputs);
    phase.output = output.data;
    phase.outputs = narrow(output.width);
    return phase;
  }

  Phase& multiply(Rows input, std::initializer_list<Linear> parts, Rows output,
                  bool is_gated = false) {
    Phase& phase = add(Phase::Kind::multiply, input.data, input.width, output);
    decoder::Product& product = phase.product;
    const LinearWeights& leader = parts.begin()->weights;
    product.format = static_cast<decoder::Format>(leader.format);
    product.group_shift = std::countr_zero(static_cast<unsigned>(leader.group_size));
    product.function = decoder::Function::none;
    product.is_gated = is_gated;
    int first = 0;
    for (const auto& [weights, outputs] : parts) {
      product.matrices[product.count++] = {static_cast<const char*>(weights.weight),
                                           reinterpret_cast<const char*>(weights.scales),
                                           weights.bias,
                                           narrow(outputs),
                                           first,
                                           product.tiles};
      first += is_gated ? 0 : narrow(outputs);
      product.tiles += narrow(pieces(outputs, decoder::tile_outputs));
    }
    if (is_gated) {
      product.tiles = narrow(2 * output.width / decoder::tile_outputs);
    }
    return phase;
  }

  void add_attention(const DecoderLayer& layer, std::byte* cache) {
    const std::int64_t queries = model_.heads * model_.head_size;
    const std::int64_t keys = model_.key_heads * model_.head_size;
    const Rows heads{memory_.heads, queries + 2 * keys};
    (layer.key.weight == nullptr
         ? multiply(hidden_, {{layer.query, heads.width}}, heads)
         : multiply(hidden_, {{layer.query, queries}, {layer.key, keys}, {layer.value, keys}},
                    heads))
        .norm = norm_before(layer.attention_norm);
    using Kind = decoder::Norm::Kind;
    const Kind kind = layer.query_norm != nullptr ? Kind::rms : Kind::none;
    add(Phase::Kind::attend, heads.data, heads.width, {memory_.attended, queries}).attention = {
        .keys = cache,
        .values = cache + memory_.layers_keys_bytes,
        .norms = {{layer.query_norm, nullptr, kind}, {layer.key_norm, nullptr, kind}},
        .frequencies = layer.rotary.frequencies,
        .pairs = narrow(layer.rotary.pairs),
        .rotary_factor = static_cast<float>(layer.rotary.factor),
        .scale = static_cast<float>(layer.scale.value_or(1 / std::sqrt(model_.head_size))),
        .window = narrow(layer.window.value_or(std::numeric_limits<int>::max()))};
  }

  /// sum = residual + the result of a branch, whose last matrix this is.
  void end_branch(Rows input, const LinearWeights& matrix,
                  const std::optional<NormWeights>& result_norm, Rows residual, Rows sum) {
    if (result_norm) {
      multiply(input, {{matrix, model_.hidden}}, {memory_.branch, model_.hidden});
      add(Phase::Kind::normalize, memory_.branch, model_.hidden, sum).norm = norm_of(*result_norm);
    } else {
      multiply(input, {{matrix, model_.hidden}}, sum);
    }
    phases_.back().residual = residual.data;
  }

  void add_norm_after(const NormWeights& weights) {
    if (model_.order == LayerOrder::norm_last) {
      add(Phase::Kind::normalize, hidden_.data, model_.hidden, hidden_).norm = norm_of(weights);
    }
  }

  void add_layer(const DecoderLayer& layer, std::byte* cache) {
    const Rows between{model_.order == LayerOrder::parallel ? memory_.second_hidden : hidden_.data,
                       model_.hidden};
    add_attention(layer, cache);
    end_branch({memory_.attended, model_.heads * model_.head_size}, layer.output,
               layer.attention_result_norm, hidden_, between);
    add_norm_after(layer.attention_norm);

    const Rows activated{memory_.activated, model_.intermediate};
    const Linear up{layer.up, activated.width};
    Phase& widening = layer.gate.weight == nullptr
                          ? multiply(hidden_, {up}, activated)
                          : multiply(hidden_, {{layer.gate, activated.width}, up}, activated, true);
    widening.norm = norm_before(layer.mlp_norm);
    widening.product.function = static_cast<decoder::Function>(model_.activation);
    end_branch(activated, layer.down, layer.mlp_result_norm, between, hidden_);
    add_norm_after(layer.mlp_norm);
  }

  const LanguageModel& model_;
  const DecoderMemory& memory_;
  Rows hidden_;
  std::vector<Phase> phases_;
};

decoder::Model model_of(const LanguageModel& model) {
  const int size = narrow(model.head_size);
  const int first_key = model.joins_by_head ? size : narrow(model.heads) * size;
  return {.vocabulary = narrow(model.vocabulary),
          .embedding_factor = static_cast<float>(model.embedding_factor),
          .epsilon = static_cast<float>(model.epsilon),
          .weight_offset = static_cast<float>(model.weight_offset),
          .heads = narrow(model.heads),
          .key_heads = narrow(model.key_heads),
          .head_size = size,
          .head_stride = model.joins_by_head ? 3 * size : size,
          .first_key = first_key,
          .first_value = first_key + (model.joins_by_head ? 1 : narrow(model.key_heads)) * size,
          .attention_softcap = static_cast<float>(model.attention_softcap),
          .logit_softcap = static_cast<float>(model.logit_softcap)};
}

decoder::SampleArguments sampling_of(const LanguageModel& model,
                                     const GenerationSettings& settings) {
  const Sampling& sampling = settings.sampling;
  // Within these, a logit's distance from the largest neither vanishes nor becomes NaN.
  const double inverse = std::clamp(1 / sampling.temperature, 1e-30, 1e30);
  decoder::SampleArguments arguments{};
  arguments.stride = narrow(rounded_up(model.vocabulary, 8));
  arguments.vocabulary = narrow(model.vocabulary);
  arguments.prompt_length = narrow(settings.prompt_length);
  arguments.penalty = static_cast<float>(sampling.repetition_penalty);
  arguments.inverse_temperature = sampling.temperature > 0 ? static_cast<float>(inverse) : 0;
  arguments.top_k = sampling.top_k < model.vocabulary ? narrow(sampling.top_k) : 0;
  arguments.top_p = static_cast<float>(sampling.top_p);
  arguments.min_p = static_cast<float>(sampling.min_p);
  arguments.seed = sampling.seed;
  std::ranges::transform(settings.end_tokens, std::begin(arguments.end_tokens), narrow);
  arguments.end_count = narrow(std::ssize(settings.end_tokens));
  arguments.min_length = narrow(settings.min_length);
  arguments.pad_token = settings.pad_token;
  return arguments;
}

}  // namespace

DecoderProgram::DecoderProgram(const LanguageModel& source, const GenerationSettings& settings,
                               const GenerationTensors& tensors, const DecoderMemory& memory)
    : model(model_of(source)),
      sequences{.tokens = reinterpret_cast<long long*>(tensors.tokens),
                .cached = memory.cached,
                .padding = tensors.padding != nullptr ? tensors.padding : memory.no_padding,
                .has_ended = memory.has_ended,
                .batch = narrow(settings.batch),
                .capacity = narrow(settings.max_length)},
      phases(PhaseList(source, memory, tensors.logits).take()),
      sampling(sampling_of(source, settings)) {
  sampling.sequences = sequences;
  sampling.logits = tensors.logits;
  sampling.seen = memory.seen;
  sampling.arrivals = memory.arrivals;
}

}  // namespace opforge::internal
