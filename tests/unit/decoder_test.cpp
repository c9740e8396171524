

#include "ops/transformer_inference/generation.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

using testing::HasSubstr;

/// Llama-3-8B's sizes. No weight is ever read.
LanguageModel llama(WeightFormat format = WeightFormat::plain) {
  static const int anything = 0;
  const LinearWeights matrix{.weight = &anything, .format = format, .group_size = 128};
  const DecoderLayer layer{.query = matrix,
                           .key = matrix,
                           .value = matrix,
                           .output = matrix,
                           .gate = matrix,
                           .up = matrix,
                           .down = matrix};
  return {.vocabulary = 128256,
          .hidden = 4096,
          .intermediate = 14336,
          .heads = 32,
          .key_heads = 8,
          .head_size = 128,
          .layers = {layer, layer},
          .final_norm = NormWeights{},
          .head = matrix};
}

TEST(Decoder, NamesWhatIsWrongWithAModelOrItsSettings) {
  const auto refusal = [](const auto& change) {
    LanguageModel model = llama(WeightFormat::int8);
    GenerationSettings settings{.prompt_length = 4, .max_length = 20};
    change(model, settings);
    return message_of(ErrorCode::invalid_argument,
                      [&] { GenerationState::workspace_bytes(model, settings); });
  };
  const auto of_model = [&](const auto& change) {
    return refusal([&](LanguageModel& model, auto& /*settings*/) { change(model); });
  };
  const auto of_settings = [&](const auto& change) {
    return refusal([&](auto& /*model*/, GenerationSettings& settings) { change(settings); });
  };
  EXPECT_THAT(of_model([](auto& it) { it.dtype = DType::fp32; }), HasSubstr("fp16 or bf16"));
  EXPECT_THAT(of_model([](auto& it) { it.head_size = 100; }), HasSubstr("a multiple of 8"));
  EXPECT_THAT(of_model([](auto& it) { it.key_heads = 5; }), HasSubstr("must divide heads"));
  EXPECT_THAT(of_model([](auto& it) { it.layers.clear(); }), HasSubstr("number of layers is 0"));
  EXPECT_THAT(of_model([](auto& it) { it.layers[1].down.group_size = 32; }),
              HasSubstr("layers[1].down has groups of 32"));
  EXPECT_THAT(of_model([](auto& it) { it.layers[0].up.format = WeightFormat::plain; }),
              HasSubstr("layers[0].up differs in its format"));
  EXPECT_THAT(of_model([](auto& it) { it.head.format = WeightFormat::int4; }),
              HasSubstr("both int8 and int4"));
  EXPECT_THAT(of_model([](auto& it) {
                it.position_embedding = &it;
                it.positions = 18;
              }),
              HasSubstr("has only 18 positions"));
  EXPECT_THAT(of_settings([](auto& it) { it.max_length = 4; }), HasSubstr("max_length is 4"));
  EXPECT_THAT(of_settings([](auto& it) { it.end_tokens = {-1}; }), HasSubstr("an end token is -1"));
  EXPECT_THAT(of_settings([](auto& it) { it.sampling.top_p = 2; }), HasSubstr("top_p is 2"));
}

std::optional<StepPlan> plan_for(WeightFormat format, std::int64_t batch, int shared_bytes) {
  const LanguageModel model = llama(format);
  const GenerationSettings settings{.batch = batch, .prompt_length = 4, .max_length = 20};
  DecoderProgram program(model, settings, {}, DecoderMemory(model, settings, nullptr));
  const auto kernels = static_cast<decoder::Format>(format);
  const std::optional<StepPlan> plan = plan_step(program, kernels, 100, shared_bytes);
  for (const decoder::Phase& phase : program.phases) {
    if (plan && phase.kind == decoder::Phase::Kind::multiply) {
      const int panel = phase.product.panel;
      EXPECT_TRUE(panel == phase.inputs || panel % decoder::chunk_inputs(kernels) == 0);
      EXPECT_LE(plan->slots * decoder::slot_bytes(kernels) +
                    batch * decoder::input_stride(panel, kernels),
                plan->shared_bytes);
    }
  }
  return plan;
}

TEST(Decoder, AStepFitsEveryGpusSharedMemoryOrTakesGemms) {
  for (const WeightFormat format : {WeightFormat::plain, WeightFormat::int8, WeightFormat::int4}) {
    for (const int kilobytes : {43, 59, 91, 158, 222}) {
      for (std::int64_t batch = 1; batch <= decoder::most_batch; ++batch) {
        if (const auto plan = plan_for(format, batch, kilobytes << 10)) {
          EXPECT_LE(plan->shared_bytes, kilobytes << 10);
          EXPECT_GE(plan->slots, 3);
        } else {
          EXPECT_LT(kilobytes, batch == 1 ? 59 : 222);
        }
      }
    }
    EXPECT_FALSE(plan_for(format, decoder::most_batch + 1, 222 << 10));
  }
}

}  // namespace
}  // namespace opforge::internal
