#include <cmath>
#include <thread>

#include "ops/cpu_optimizers/launcher.hpp"
#include "ops/optimizer/adam_reference.hpp"
#include "ops/optimizer/layout.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

/// Each test runs on every instruction set that this CPU has.
class CpuOptimizers : public testing::TestWithParam<InstructionSet> {};

INSTANTIATE_TEST_SUITE_P(On, CpuOptimizers, testing::ValuesIn(usable_instruction_sets()),
                         [](const auto& each) { return each.param.name; });

TEST_P(CpuOptimizers, AdamIsRightAtEveryLengthAndWritesNothingBeyond) {
  const AdamOptions options{.learning_rate = 0.1, .weight_decay = 0.1};
  for (const Layout layout : adam_layouts) {
    SampleArray param(layout.param, std::nullopt, 1);
    SampleArray grad(layout.param, std::nullopt, 2);
    SampleArray exp_avg(layout.other, std::nullopt, 3);
    SampleArray exp_avg_sq(layout.other, std::nullopt, 4, 0.1);
    // Tensors of 0 to 169 elements, with one element between each two.
    std::vector<AdamTensor> tensors;
    std::vector<std::int64_t> steps(SampleArray::size);
    for (std::int64_t count = 0, start = 0; count < 170; start += ++count) {
      tensors.push_back({param.data(start), grad.data(start), exp_avg.data(start),
                         exp_avg_sq.data(start), count, layout.param, count + 1, nullptr,
                         layout.other == DType::fp32});
      std::fill_n(steps.begin() + start, count, count + 1);
    }
    run_cpu_adam(SweepRule::adam, tensors, options, GetParam());
    const std::array after = {param.read(), exp_avg.read(), exp_avg_sq.read()};
    for (std::size_t at = 0; at < steps.size(); ++at) {
      ExpectedAdamElement expected{{param[at], 0}, {exp_avg[at], 0}, {exp_avg_sq[at], 0}};
      if (steps[at] > 0) {
        expected = reference_adam({param[at], grad[at], exp_avg[at], exp_avg_sq[at]}, steps[at],
                                  options, layout.param, layout.other);
      }
      ASSERT_TRUE(expected.param.admits(after[0][at]) && expected.exp_avg.admits(after[1][at]) &&
                  expected.exp_avg_sq.admits(after[2][at]))
          << layout.label() << " at " << at;
    }
  }
}

TEST_P(CpuOptimizers, ArraysMayStartAtAnyByte) {
  constexpr std::int64_t count = 101;
  constexpr std::size_t stride = 512;
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
    const auto start = encode_elements(std::vector(count, 0.75), dtype);
    const auto stepped_at = [&](std::size_t shift) {
      std::vector<std::byte> memory(4 * stride);
      const auto array = [&](std::size_t index) {
        std::byte* first = memory.data() + index * stride + shift;
        std::ranges::copy(start, first);
        return first;
      };
      const std::array tensors = {
          AdamTensor{array(0), array(1), array(2), array(3), count, dtype, 1}};
      run_cpu_adam(SweepRule::adam, tensors, {.learning_rate = 0.5}, GetParam());
      return decode_elements(std::span(memory).subspan(shift, start.size()), dtype);
    };
    EXPECT_EQ(stepped_at(1), stepped_at(0));
    EXPECT_LT(stepped_at(3).back(), 0.75);
  }
}

// With a gradient of 0, an fp32 average of -2x becomes -x. Over a denominator of 1, the parameter
// then moves from 0 to exactly x, and is rounded.
TEST_P(CpuOptimizers, RoundToNearestEvenThroughTiesSubnormalsAndOverflow) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    std::vector<double> values = {HUGE_VAL, std::nan("")};
    for (unsigned bits = 1; bits < 0x7f00; ++bits) {
      const auto value = decode_elements(
          std::array{static_cast<std::byte>(bits), static_cast<std::byte>(bits >> 8)}, dtype)[0];
      if (std::isfinite(value) && value < 1e38) {
        const auto tie = static_cast<float>(value + spacing_at(value, dtype) / 2);
        values.insert(values.end(), {value, tie, -tie, std::nextafter(tie, 0.0F),
                                     std::nextafter(tie, HUGE_VALF)});
      }
    }
    std::vector<float> averages(values.size());
    std::ranges::transform(values, averages.begin(),
                           [](double value) { return static_cast<float>(-2 * value); });
    std::vector<std::byte> param(2 * values.size());
    const std::vector<std::byte> grad(param.size());
    std::vector<float> squares(values.size());
    const std::array tensors = {AdamTensor{param.data(), grad.data(), averages.data(),
                                           squares.data(), static_cast<std::int64_t>(values.size()),
                                           dtype, 1, nullptr, true}};
    run_cpu_adam(SweepRule::adam, tensors,
                 {.learning_rate = 1, .beta1 = 0.5, .epsilon = 1, .bias_correction = false},
                 GetParam());
    EXPECT_THAT(decode_elements(param, dtype),
                testing::Pointwise(testing::NanSensitiveDoubleEq(),
                                   decode_elements(encode_elements(values, dtype), dtype)));
  }
}

TEST_P(CpuOptimizers, ReadEvery16BitValueExactly) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    std::vector<std::uint16_t> grad(65536);
    std::ranges::generate(grad, [bits = 0]() mutable { return bits++; });
    std::vector<std::uint16_t> param(grad.size());
    std::vector<float> averages(grad.size());
    std::vector<float> squares(grad.size());
    const std::array tensors = {AdamTensor{param.data(), grad.data(), averages.data(),
                                           squares.data(), 65536, dtype, 1, nullptr, true}};
    run_cpu_adam(SweepRule::adam, tensors, {.beta1 = 0}, GetParam());
    EXPECT_THAT(std::vector<double>(averages.begin(), averages.end()),
                testing::Pointwise(testing::NanSensitiveDoubleEq(),
                                   decode_elements(std::as_bytes(std::span(grad)), dtype)));
  }
}

TEST(CpuAdagrad, UpdatesEachElementOnceWhenThreadsShareThePool) {
  std::vector<std::jthread> callers(4);
  for (auto& caller : callers) {
    caller = std::jthread([] {
      constexpr std::int64_t count = 300'007;
      std::vector<float> param(count);
      std::vector<float> sums(count);
      const std::vector<float> grad(count, 1);
      const std::array tensors = {
          AdagradTensor{param.data(), grad.data(), sums.data(), 50'001}, AdagradTensor{},
          AdagradTensor{&param[50'001], &grad[50'001], &sums[50'001], count - 50'001}};
      for (int step = 0; step < 50; ++step) {
        cpu_adagrad_step(tensors);
      }
      EXPECT_EQ(std::ranges::count(sums, 50.0F), count);
    });
  }
}

TEST(CpuAdam, RefusesWhatIsForTheGpuAndWhatCannotBeUndone) {
  std::array<float, 4> memory = {1, 1, 1, 1};
  const std::array tensors = {
      AdamTensor{memory.data(), &memory[1], &memory[2], &memory[3], 1, DType::fp32, 1}};
  EXPECT_THAT(message_of(ErrorCode::invalid_argument,
                         [&] { cpu_adam_step(tensors, {.device_skip = memory.data()}); }),
              HasSubstr("for the GPU"));
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { cpu_adam_rollback(tensors, {.beta1 = 0}); }),
      HasSubstr("cannot be undone"));
  EXPECT_THAT(memory, testing::Each(1));
}

}  // namespace
}  // namespace opforge::internal
