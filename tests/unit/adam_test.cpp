#include <opforge/opforge.hpp>

#include <array>
#include <cmath>
#include <functional>

#include "ops/optimizer/adam_reference.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

TEST(AdamReference, MatchesAStepWorkedByHand) {
  // With both betas 0.5 at step 2: m = 3, v = 3, each correction is 0.75, and m' / sqrt(v') = 2.
  AdamOptions options{
      .learning_rate = 0.25, .beta1 = 0.5, .beta2 = 0.5, .epsilon = 0, .weight_decay = 0.5};
  const auto adamw = reference_adam({8, 2, 4, 2}, 2, options, DType::fp32, DType::fp32);
  EXPECT_DOUBLE_EQ(adamw.exp_avg.value, 3);
  EXPECT_DOUBLE_EQ(adamw.exp_avg_sq.value, 3);
  EXPECT_DOUBLE_EQ(adamw.param.value, 8 - 0.25 * (2 + 0.5 * 8));
  EXPECT_FALSE(adamw.param.admits(6.5 + 1e-5));
  EXPECT_FALSE(adamw.param.admits(std::nan("")));
  // Plain Adam makes a gradient of -2 into the same 2, and does not shrink.
  options.adamw = false;
  EXPECT_DOUBLE_EQ(reference_adam({8, -2, 4, 2}, 2, options, DType::fp32, DType::fp32).param.value,
                   8 - 0.25 * 2);
}

TEST(FusedAdam, NamesABadArgumentWithoutNeedingAGpu) {
  std::array<float, 64> memory{};
  std::int64_t counter = 0;
  using Spoil = std::function<void(AdamTensor&, AdamOptions&)>;
  const std::vector<std::pair<std::string, Spoil>> mistakes = {
      {"tensors[1].grad is null", [](auto& tensor, auto&) { tensor.grad = nullptr; }},
      {"tensors[1].param is not aligned",
       [](auto& tensor, auto&) { tensor.param = static_cast<char*>(tensor.param) + 2; }},
      {"tensors[1].exp_avg overlaps tensors[1].param",
       [](auto& tensor, auto&) { tensor.exp_avg = tensor.param; }},
      {"tensors[1].count is -1", [](auto& tensor, auto&) { tensor.count = -1; }},
      {"tensors[1].count is 2199023255552", [](auto& tensor, auto&) { tensor.count = 1LL << 41; }},
      {"tensors[1].dtype", [](auto& tensor, auto&) { tensor.dtype = static_cast<DType>(9); }},
      {"tensors[1].step is 0", [](auto& tensor, auto&) { tensor.step = 0; }},
      {"both a step and a device_step",
       [&](auto& tensor, auto&) { tensor.device_step = &counter; }},
      {"learning_rate is nan", [](auto&, auto& options) { options.learning_rate = std::nan(""); }},
      {"epsilon is -1", [](auto&, auto& options) { options.epsilon = -1; }},
      {"weight_decay is inf", [](auto&, auto& options) { options.weight_decay = HUGE_VAL; }},
      {"beta2 is 1,", [](auto&, auto& options) { options.beta2 = 1; }},
  };
  const FusedAdam adam;
  for (const auto& [cause, spoil] : mistakes) {
    const AdamTensor good{memory.data(), &memory[16], &memory[32], &memory[48], 8, DType::fp32, 1};
    std::array tensors = {good, good};
    AdamOptions options;
    spoil(tensors[1], options);
    EXPECT_THAT(message_of(ErrorCode::invalid_argument, [&] { adam.step(tensors, options); }),
                HasSubstr(cause));
  }
}

TEST(Builder, ListsAnOpsVariantsAndRefusesWhatIsNoOp) {
  const Builder builder;
  EXPECT_THAT(builder.load("fused_adam").variants(),
              testing::IsSupersetOf({"update<fp32>", "update<fp16>", "update<bf16>", "advance"}));
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { std::ignore = builder.load("fused_adma"); }),
      HasSubstr("fused_adam, fused_lamb, fused_lion"));
  EXPECT_THAT(message_of(ErrorCode::invalid_argument,
                         [&] { std::ignore = builder.load("fused_adam", {.defines = {"X"}}); }),
              HasSubstr("built in"));
  const Scratch empty;
  EXPECT_THAT(message_of(ErrorCode::invalid_op, [&] { std::ignore = builder.load(empty.path()); }),
              HasSubstr("no op.toml"));
}

}  // namespace
}  // namespace opforge::internal
