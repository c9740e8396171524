// Continues a prompt with a Llama-like checkpoint of Hugging Face's, such as SmolLM2's:
//   example_generate FOLDER COUNT TOKEN...
// The folder has config.json and model.safetensors, in bf16. It prints COUNT new tokens' numbers.

#include <nlohmann/json.hpp>
#include <opforge/opforge.hpp>

#include <cmath>
#include <fstream>
#include <iostream>
#include <span>

namespace {

using nlohmann::json;
using opforge::DeviceBuffer;

template <typename T>
DeviceBuffer on_gpu(const std::vector<T>& values) {
  DeviceBuffer buffer(values.size() * sizeof(T));
  buffer.write(values.data(), values.size() * sizeof(T));
  return buffer;
}

std::ifstream open(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw std::runtime_error("cannot read " + path.string());
  }
  file.exceptions(std::ios::failbit);
  return file;
}

/// A safetensors file has the size of a JSON index, that index, and then the tensors' bytes.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path) : file_(open(path)) {
    std::uint64_t size = 0;
    file_.read(reinterpret_cast<char*>(&size), sizeof size);
    index_ = json::parse(read(sizeof size, size));
    start_ = sizeof size + size;
  }

  const void* load(const std::string& name) {
    const json& entry = index_.at(name + ".weight");
    if (entry.at("dtype") != "BF16") {
      throw std::runtime_error(name + " is not in bf16");
    }
    const auto [first, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    return tensors_.emplace_back(on_gpu(read(start_ + first, end - first))).data();
  }

 private:
  std::vector<char> read(std::uint64_t offset, std::uint64_t size) {
    std::vector<char> bytes(size);
    file_.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
    return bytes;
  }

  std::ifstream file_;
  json index_;
  std::uint64_t start_ = 0;
  std::vector<DeviceBuffer> tensors_;
};

std::vector<float> frequencies_for(const json& config, std::int64_t head_size) {
  const json rope = config.value("rope_parameters", config);
  if (rope.value("rope_type", "default") != "default" ||
      !rope.value("rope_scaling", json()).empty()) {
    throw std::runtime_error("this example does not scale rotary frequencies");
  }
  std::vector<float> frequencies;
  for (std::int64_t index = 0; index < head_size; index += 2) {
    const double exponent = -static_cast<double>(index) / static_cast<double>(head_size);
    frequencies.push_back(static_cast<float>(std::pow(rope.value("rope_theta", 1e4), exponent)));
  }
  return frequencies;
}

opforge::LanguageModel sizes_in(const json& config) {
  if (config.at("model_type") != "llama" || config.value("attention_bias", false) ||
      config.value("mlp_bias", false)) {
    throw std::runtime_error("this example takes only a Llama without biases");
  }
  opforge::LanguageModel model{.dtype = opforge::DType::bf16,
                               .vocabulary = config.at("vocab_size"),
                               .hidden = config.at("hidden_size"),
                               .intermediate = config.at("intermediate_size"),
                               .heads = config.at("num_attention_heads"),
                               .key_heads = config.at("num_key_value_heads"),
                               .epsilon = config.at("rms_norm_eps")};
  model.head_size = config.value("head_dim", model.hidden / model.heads);
  return model;
}

void generate(const std::filesystem::path& folder, std::int64_t count,
              std::vector<std::int64_t> tokens) {
  const json config = json::parse(open(folder / "config.json"));
  Checkpoint checkpoint(folder / "model.safetensors");
  opforge::LanguageModel model = sizes_in(config);
  const DeviceBuffer frequencies = on_gpu(frequencies_for(config, model.head_size));
  model.embedding = checkpoint.load("model.embed_tokens");
  model.final_norm = {checkpoint.load("model.norm")};
  model.head = {config.value("tie_word_embeddings", false) ? model.embedding
                                                           : checkpoint.load("lm_head")};
  for (int index = 0; index < config.at("num_hidden_layers"); ++index) {
    const auto load = [&](const char* name) {
      return checkpoint.load("model.layers." + std::to_string(index) + "." + name);
    };
    model.layers.push_back({.attention_norm = {load("input_layernorm")},
                            .query = {load("self_attn.q_proj")},
                            .key = {load("self_attn.k_proj")},
                            .value = {load("self_attn.v_proj")},
                            .rotary = {frequencies.data<float>(), model.head_size / 2},
                            .output = {load("self_attn.o_proj")},
                            .mlp_norm = {load("post_attention_layernorm")},
                            .gate = {load("mlp.gate_proj")},
                            .up = {load("mlp.up_proj")},
                            .down = {load("mlp.down_proj")}});
  }

  const opforge::GenerationSettings settings{.prompt_length = std::ssize(tokens),
                                             .max_length = std::ssize(tokens) + count};
  const DeviceBuffer workspace(opforge::Decoder::workspace_bytes(model, settings));
  const DeviceBuffer logits((model.vocabulary + 7) / 8 * 8 * sizeof(float));
  tokens.resize(settings.max_length);
  const DeviceBuffer gpus_tokens = on_gpu(tokens);
  const opforge::Generation generation =
      opforge::Decoder().start(model, settings,
                               {.tokens = gpus_tokens.data<std::int64_t>(),
                                .logits = logits.data<float>(),
                                .workspace = workspace.data()});
  for (std::int64_t step = 0; step < count; ++step) {
    generation.step(nullptr);
  }
  gpus_tokens.read(tokens.data(), tokens.size() * sizeof(std::int64_t));
  for (const std::int64_t token : std::span(tokens).last(count)) {
    std::cout << token << '\n';
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4) {
    std::cerr << "usage: example_generate FOLDER COUNT TOKEN...\n";
    return 2;
  }
  std::vector<std::int64_t> prompt;
  for (const char* word : std::span(words + 3, words + count)) {
    prompt.push_back(std::stoll(word));
  }
  generate(words[1], std::stoll(words[2]), prompt);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
