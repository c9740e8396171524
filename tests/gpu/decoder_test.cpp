#include "tests/gpu/guarded.hpp"

// The decoder's results are compared with float64 in tests/pytorch, and by `report --verify`.

namespace opforge::internal {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using Generating = GpuTest;

constexpr std::int64_t words = 8;

/// With every weight 1/64, the last norm gives ones, and every logit is 1.
LanguageModel uniform_model(const DeviceBuffer& weights) {
  const LinearWeights matrix{weights.data()};
  const DecoderLayer layer{.query = matrix, .output = matrix, .up = matrix, .down = matrix};
  return {.dtype = DType::fp16,
          .vocabulary = words,
          .hidden = 64,
          .intermediate = 72,
          .heads = 2,
          .key_heads = 1,
          .head_size = 32,
          .embedding = weights.data(),
          .position_embedding = weights.data(),
          .positions = 5,
          .layers = {layer, layer},
          .final_norm = NormWeights{},
          .head = matrix};
}

DeviceBuffer uniform_weights() {
  constexpr std::uint16_t one_64th = 0x2400;
  return on_gpu(std::vector(std::size_t{128} * 64, one_64th));
}

TEST_F(Generating, AGraphOfOneStepServesForAllAndStopsAtTheEnd) {
  const DeviceBuffer weights = uniform_weights();
  const LanguageModel model = uniform_model(weights);
  for (const std::int64_t batch : {1, 16, 17}) {
    const GenerationSettings settings{
        .batch = batch, .prompt_length = 3, .max_length = 6, .sampling = {.repetition_penalty = 2}};
    const Guarded workspace(Decoder::workspace_bytes(model, settings));
    const Guarded logits(batch * words * sizeof(float));
    const DeviceBuffer tokens = on_gpu(std::vector<std::int64_t>((batch + 1) * 6, 1));
    const Generation generation = Decoder().start(model, settings,
                                                  {.tokens = tokens.data<std::int64_t>(),
                                                   .logits = static_cast<float*>(logits.data()),
                                                   .workspace = workspace.data()});
    EXPECT_EQ(generation.is_fused(), batch <= 16);
    generation.step(nullptr);
    const Bytes bytes = logits.read();
    std::vector<float> first(words);
    std::memcpy(first.data(), bytes.data(), words * sizeof(float));
    first[1] *= 2;
    EXPECT_THAT(first, Each(FloatNear(1, 1e-3F)));

    const Graph graph([&](Stream stream) { generation.step(stream); });
    for (int step = 0; step < 5; ++step) {
      graph.replay();
    }
    const auto all = from_gpu<std::int64_t>(tokens, (batch + 1) * 6);
    EXPECT_THAT(std::vector(all.end() - 12, all.end() - 5), ElementsAre(1, 1, 1, 0, 2, 3, 1));
    EXPECT_TRUE(workspace.is_guard_whole() && logits.is_guard_whole());
  }
}

TEST_F(Generating, AMissingWeightIsRefusedBeforeAnythingIsWritten) {
  const DeviceBuffer weights = uniform_weights();
  LanguageModel model = uniform_model(weights);
  model.layers[1].down.weight = nullptr;
  const GenerationSettings settings{.prompt_length = 3, .max_length = 6};
  const Guarded workspace(Decoder::workspace_bytes(model, settings));
  const GenerationTensors tensors{.tokens = weights.data<std::int64_t>(),
                                  .logits = weights.data<float>(),
                                  .workspace = workspace.data()};
  EXPECT_THAT(message_of(ErrorCode::invalid_argument,
                         [&] { std::ignore = Decoder().start(model, settings, tensors); }),
              HasSubstr("layers[1].down is null"));
  EXPECT_TRUE(workspace.is_untouched_from(0));
}

}  // namespace
}  // namespace opforge::internal
