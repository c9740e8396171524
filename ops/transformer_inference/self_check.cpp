#include "ops/host/self_check.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>
#include <random>

#include "ops/transformer_inference/generation.hpp"
#include "ops/transformer_inference/validation.hpp"

namespace opforge::internal {
namespace {

using Values = std::vector<double>;

constexpr std::size_t hidden = 64;
constexpr std::size_t intermediate = 128;
constexpr std::size_t vocabulary = 72;
constexpr std::size_t prompt_length = 5;
constexpr std::size_t max_length = 8;
constexpr int group_size = 64;

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// One Llama layer with one head and no rotation, on the GPU and in float64.
class Sample {
 public:
  Sample(DType dtype, WeightFormat format, int device) : dtype_(dtype), device_(device) {
    model_ = {.dtype = dtype,
              .vocabulary = vocabulary,
              .hidden = hidden,
              .intermediate = intermediate,
              .heads = 1,
              .key_heads = 1,
              .head_size = hidden,
              .final_norm = NormWeights{}};
    model_.head = matrix(embedding_, vocabulary, hidden, WeightFormat::plain);
    model_.embedding = model_.head.weight;
    DecoderLayer& layer = model_.layers.emplace_back();
    layer.query = matrix(heads_, 3 * hidden, hidden, format);
    layer.output = matrix(output_, hidden, hidden, format);
    layer.gate = matrix(gate_, intermediate, hidden, format);
    layer.up = matrix(up_, intermediate, hidden, format);
    layer.down = matrix(down_, hidden, intermediate, format);
  }

  [[nodiscard]] const LanguageModel& model() const { return model_; }

  [[nodiscard]] Values logits_after(std::span<const std::int64_t> tokens) const {
    Values x;
    std::vector<Values> heads;
    for (const std::int64_t token : tokens) {
      const auto row = std::span(embedding_).subspan(token * hidden, hidden);
      x.assign(row.begin(), row.end());
      heads.push_back(times(heads_, normalized(x)));
    }
    x = times(output_, attended(heads), x);
    Values activated = times(up_, normalized(x));
    std::ranges::transform(
        activated, times(gate_, normalized(x)), activated.begin(),
        [](double up, double gate) { return up * gate / (1 + std::exp(-gate)); });
    return times(embedding_, normalized(times(down_, activated, x)));
  }

 private:
  static Values times(const Values& matrix, const Values& x, Values sums = {}) {
    sums.resize(matrix.size() / x.size());
    for (std::size_t row = 0; row < sums.size(); ++row) {
      sums[row] += dot(std::span(matrix).subspan(row * x.size(), x.size()), x);
    }
    return sums;
  }
  [[nodiscard]] Values normalized(Values x) const {
    const double deviation = std::sqrt(dot(x, x) / hidden + model_.epsilon);
    std::ranges::transform(x, x.begin(), [&](double each) { return each / deviation; });
    return x;
  }
  static Values attended(const std::vector<Values>& heads) {
    Values sums(hidden);
    double total = 0;
    for (const std::span<const double> each : heads) {
      const double score = dot(each.subspan(hidden, hidden), heads.back());
      const double weight = std::exp(score / std::sqrt(hidden));
      total += weight;
      std::ranges::transform(sums, each.last(hidden), sums.begin(),
                             [&](double sum, double value) { return sum + weight * value; });
    }
    std::ranges::transform(sums, sums.begin(), [&](double sum) { return sum / total; });
    return sums;
  }

  template <typename T>
  const T* on_device(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(
        memory_.emplace_back(std::as_bytes(std::span(values)), device_).data());
  }

  /// Its weights are multiples of a power of two, which every format holds exactly.
  LinearWeights matrix(Values& weights, std::size_t outputs, std::size_t inputs,
                       WeightFormat format) {
    constexpr float step = 0x1p-5F;
    const bool is_int4 = format == WeightFormat::int4;
    const float origin = is_int4 ? step / 2 : 0;
    std::vector<std::uint8_t> codes;
    std::vector<float> scales;
    for (std::size_t at = 0; at < outputs * inputs; ++at) {
      const int code = std::uniform_int_distribution(-8, 7)(generator_);
      weights.push_back(static_cast<float>(code) * step + origin);
      if (is_int4 && at % 2 == 1) {
        codes.back() = codes.back() << 4 | (code & 15);
      } else {
        codes.push_back(code);
      }
      if (at % group_size == 0) {
        scales.push_back(step);
        scales.insert(scales.end(), is_int4 ? 1 : 0, origin);
      }
    }
    if (!is_quantized(format)) {
      return {.weight = on_device(encode_elements(weights, dtype_))};
    }
    return {on_device(codes), nullptr, format, on_device(scales), group_size};
  }

  DType dtype_;
  int device_;
  std::mt19937 generator_{static_cast<unsigned>(dtype_)};
  std::list<DeviceMemory> memory_;
  LanguageModel model_;
  Values embedding_;
  Values heads_;
  Values output_;
  Values gate_;
  Values up_;
  Values down_;
};

void check(const std::shared_ptr<const DecoderLauncher>& launcher, DType dtype, WeightFormat format,
           int device) {
  const Sample sample(dtype, format, device);
  const GenerationSettings settings{
      .prompt_length = prompt_length, .max_length = max_length, .device = device};
  std::array<std::int64_t, max_length> tokens = {3, 71, 0, 40, 17};
  std::array<float, vocabulary> logits{};
  const DeviceMemory tokens_memory(std::as_bytes(std::span(tokens)), device);
  const DeviceMemory logits_memory(sizeof logits, device);
  const DeviceMemory workspace(GenerationState::workspace_bytes(sample.model(), settings), device);
  const GenerationState generation(launcher, sample.model(), settings,
                                   {.tokens = reinterpret_cast<std::int64_t*>(tokens_memory.data()),
                                    .logits = reinterpret_cast<float*>(logits_memory.data()),
                                    .workspace = workspace.data()},
                                   nullptr);
  for (std::size_t length = prompt_length; length < max_length; ++length) {
    generation.step(nullptr);
    logits_memory.read(logits.data(), sizeof logits);
    tokens_memory.read(tokens.data(), sizeof tokens);
    const Values expected = sample.logits_after(std::span(tokens).first(length));
    // The logits are about 1 in size, and some ten roundings lie on the way to one.
    for (std::size_t word = 0; word < vocabulary; ++word) {
      Expected{expected[word], 12 * spacing_at(1, dtype)}.require(
          logits[word], formatted("the logits in {}", info_of(dtype).name), word);
    }
    Expected{static_cast<double>(std::ranges::max_element(logits) - logits.begin()), 0}.require(
        static_cast<double>(tokens[length]), "the tokens", length);
  }
}

}  // namespace

void check_decoder(Session& session, int device) {
  const auto launcher = std::make_shared<const DecoderLauncher>(session);
  check(launcher, DType::fp16, WeightFormat::plain, device);
  check(launcher, DType::fp16, WeightFormat::int4, device);
  const bool has_bf16 = describe_gpu(device).sm >= 80;
  check(launcher, has_bf16 ? DType::bf16 : DType::fp16, WeightFormat::int8, device);
}

}  // namespace opforge::internal
