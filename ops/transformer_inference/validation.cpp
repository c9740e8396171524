#include "ops/transformer_inference/validation.hpp"

#include <cmath>

#include "builder/runtime/device_scope.hpp"
#include "ops/host/checks.hpp"
#include "ops/transformer_inference/arguments.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("transformer_inference");
constexpr std::int64_t longest = std::int64_t{1} << 24;

/// A matrix that the model uses.
struct Use {
  const LinearWeights& matrix;
  std::int64_t inputs;
  PointerName name;
  /// The first of those that take the same input, unless it is alone.
  const LinearWeights* leader = nullptr;
};

void for_each_matrix(const LanguageModel& model, const auto& visit) {
  const std::int64_t embedded = model.embedding_size.value_or(model.hidden);
  if (model.embedding_size) {
    visit(Use{model.project_in, embedded, {"project_in"}});
    visit(Use{model.project_out, model.hidden, {"project_out"}});
  }
  visit(Use{model.head, embedded, {"head"}, &model.head});
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    const DecoderLayer& layer = model.layers[index];
    const auto use = [&](const LinearWeights& matrix, std::int64_t inputs, const char* name,
                         const LinearWeights* leader = nullptr) {
      visit(Use{matrix, inputs, {"layers[", index, name}, leader});
    };
    const bool is_joined = layer.key.weight == nullptr && layer.value.weight == nullptr;
    use(layer.query, model.hidden, "].query", is_joined ? nullptr : &layer.query);
    if (!is_joined) {
      use(layer.key, model.hidden, "].key", &layer.query);
      use(layer.value, model.hidden, "].value", &layer.query);
    }
    use(layer.output, model.heads * model.head_size, "].output");
    const LinearWeights* gate = layer.gate.weight != nullptr ? &layer.gate : nullptr;
    if (gate != nullptr) {
      use(*gate, model.hidden, "].gate", gate);
    }
    use(layer.up, model.hidden, "].up", gate);
    use(layer.down, model.intermediate, "].down");
  }
}

void check_size(const char* name, std::int64_t size, std::int64_t most) {
  checks.between(name, size, 8, most);
  if (size % 8 != 0) {
    checks.refuse("{} is {}, and must be a multiple of 8", name, size);
  }
}

void check_matrix(const Use& use, WeightFormat quantized) {
  const LinearWeights& matrix = use.matrix;
  checks.between("a matrix's format", static_cast<int>(matrix.format), 0,
                 static_cast<int>(WeightFormat::int4));
  if (use.leader != nullptr && matrix.format == WeightFormat::transposed) {
    checks.refuse("{} cannot be transposed", use.name.text());
  }
  if (use.leader != nullptr &&
      (matrix.format != use.leader->format || matrix.group_size != use.leader->group_size)) {
    checks.refuse("{} differs in its format or group size from a matrix with the same input",
                  use.name.text());
  }
  if (!is_quantized(matrix.format)) {
    return;
  }
  if (matrix.format != quantized) {
    checks.refuse("the model has both int8 and int4 weights");
  }
  if ((matrix.group_size != 64 && matrix.group_size != 128) ||
      use.inputs % matrix.group_size != 0) {
    checks.refuse("{} has groups of {}. They must be 64 or 128, and divide its {} inputs",
                  use.name.text(), matrix.group_size, use.inputs);
  }
}

void check_layer(const LanguageModel& model, const DecoderLayer& layer) {
  checks.between("rotary.pairs", layer.rotary.pairs, 0, model.head_size / 2);
  checks.positive("rotary.factor", layer.rotary.factor);
  checks.positive("scale", layer.scale.value_or(1));
  checks.between("window", layer.window.value_or(1), 1, std::numeric_limits<int>::max());
  if ((layer.query_norm == nullptr) != (layer.key_norm == nullptr)) {
    checks.refuse("a layer must have both query_norm and key_norm, or neither");
  }
  if (model.joins_by_head && (layer.key.weight != nullptr || model.key_heads != model.heads)) {
    checks.refuse("joins_by_head needs one matrix for all three, and as many key heads as heads");
  }
}

void check_model(const LanguageModel& model) {
  if (model.dtype != DType::fp16 && model.dtype != DType::bf16) {
    checks.refuse("dtype must be fp16 or bf16");
  }
  checks.between("vocabulary", model.vocabulary, 1, decoder::most_words);
  check_size("hidden", model.hidden, 1 << 15);
  check_size("embedding_size", model.embedding_size.value_or(model.hidden), 1 << 15);
  check_size("intermediate", model.intermediate, 1 << 18);
  check_size("head_size", model.head_size, decoder::widest_head);
  checks.between("heads", model.heads, 1, 1024);
  checks.between("key_heads", model.key_heads, 1, model.heads);
  if (model.heads % model.key_heads != 0) {
    checks.refuse("key_heads is {}, and must divide heads, {}", model.key_heads, model.heads);
  }
  checks.between("order", static_cast<int>(model.order), 0, static_cast<int>(LayerOrder::parallel));
  checks.between("activation", static_cast<int>(model.activation), 0,
                 static_cast<int>(Activation::relu));
  checks.between("norm", static_cast<int>(model.norm), 0, static_cast<int>(NormKind::layer));
  checks.non_negative("epsilon", model.epsilon);
  checks.non_negative("attention_softcap", model.attention_softcap);
  checks.non_negative("logit_softcap", model.logit_softcap);
  checks.between("the number of layers", std::ssize(model.layers), 1, 4096);
  for (const DecoderLayer& layer : model.layers) {
    check_layer(model, layer);
  }
  const WeightFormat quantized = quantized_format_of(model);
  for_each_matrix(model, [&](const Use& use) { check_matrix(use, quantized); });
}

void check_share(const char* name, double value) {
  if (std::isnan(value) || value < 0 || value > 1) {
    checks.refuse("{} is {}, and must be from 0 to 1", name, value);
  }
}

void check_settings(const LanguageModel& model, const GenerationSettings& settings) {
  checks.between("batch", settings.batch, 1, 1 << 15);
  checks.between("prompt_length", settings.prompt_length, 1, longest - 1);
  checks.between("max_length", settings.max_length, settings.prompt_length + 1, longest);
  // The last token is never an input.
  if (model.position_embedding != nullptr && settings.max_length - 1 > model.positions) {
    checks.refuse("max_length is {}, and the model has only {} positions", settings.max_length,
                  model.positions);
  }
  checks.between("min_length", settings.min_length, 0, std::numeric_limits<int>::max());
  checks.between("the number of end tokens", std::ssize(settings.end_tokens), 0,
                 decoder::most_end_tokens);
  for (const std::int64_t token : settings.end_tokens) {
    checks.between("an end token", token, 0, model.vocabulary - 1);
  }
  const Sampling& sampling = settings.sampling;
  checks.non_negative("temperature", sampling.temperature);
  checks.between("top_k", sampling.top_k, 0, std::numeric_limits<std::int64_t>::max());
  check_share("top_p", sampling.top_p);
  check_share("min_p", sampling.min_p);
  checks.positive("repetition_penalty", sampling.repetition_penalty);
}

class MemoryCheck {
 public:
  explicit MemoryCheck(int device) : placement_(device) {}

  void add(const PointerName& name, const void* pointer, bool required,
           std::size_t alignment = 16) {
    checks.memory(placement_, name, pointer, alignment, required);
  }
  void add(const PointerName& name, const NormWeights& norm, NormKind kind) {
    if (norm.bias != nullptr && kind == NormKind::rms) {
      checks.refuse("{} has a bias, and RMSNorm takes none", name.text());
    }
    add(name, norm.weight, false);
    add(name, norm.bias, false);
  }
  void add(const Use& use) {
    add(use.name, use.matrix.weight, true);
    add(use.name, use.matrix.bias, false);
    if (is_quantized(use.matrix.format) && use.matrix.scales == nullptr) {
      checks.refuse("{} has codes, and no scales", use.name.text());
    }
    add(use.name, use.matrix.scales, false);
  }
  void add(const DecoderLayer& layer, std::size_t index, NormKind kind) {
    const auto name = [&](const char* member) { return PointerName{"layers[", index, member}; };
    add(name("].attention_norm"), layer.attention_norm, kind);
    add(name("].mlp_norm"), layer.mlp_norm, kind);
    add(name("].attention_result_norm"), layer.attention_result_norm.value_or(NormWeights{}), kind);
    add(name("].mlp_result_norm"), layer.mlp_result_norm.value_or(NormWeights{}), kind);
    add(name("].query_norm"), layer.query_norm, false);
    add(name("].key_norm"), layer.key_norm, false);
    add(name("].rotary.frequencies"), layer.rotary.frequencies, layer.rotary.pairs > 0, 4);
  }

  [[nodiscard]] int device(Stream stream) const { return placement_.device(stream); }

 private:
  Placement placement_;
};

}  // namespace

WeightFormat quantized_format_of(const LanguageModel& model) {
  WeightFormat found = WeightFormat::plain;
  for_each_matrix(model, [&](const Use& use) {
    found = is_quantized(use.matrix.format) ? use.matrix.format : found;
  });
  return found;
}

void check_generation(const LanguageModel& model, const GenerationSettings& settings) {
  check_model(model);
  check_settings(model, settings);
}

int check_generations_memory(const LanguageModel& model, const GenerationSettings& settings,
                             const GenerationTensors& tensors, Stream stream) {
  MemoryCheck check(settings.device);
  check.add({"embedding"}, model.embedding, true);
  check.add({"position_embedding"}, model.position_embedding, false);
  check.add({"final_norm"}, model.final_norm.value_or(NormWeights{}), model.norm);
  for_each_matrix(model, [&](const Use& use) { check.add(use); });
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    check.add(model.layers[index], index, model.norm);
  }
  check.add({"tokens"}, tensors.tokens, true, sizeof(std::int64_t));
  check.add({"padding"}, tensors.padding, false, sizeof(std::int32_t));
  check.add({"logits"}, tensors.logits, true);
  check.add({"workspace"}, tensors.workspace, true, 256);
  const int device = check.device(stream);
  const DeviceScope scope(device);
  if (is_capturing(stream)) {
    checks.refuse("a generation cannot start while a CUDA graph is being captured");
  }
  return device;
}

}  // namespace opforge::internal
