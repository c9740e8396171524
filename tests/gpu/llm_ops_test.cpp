#include <cmath>

#include "tests/gpu/guarded.hpp"

// Their results are compared with float64 in tests/pytorch, and by `report --verify`. Here each
// public class must fill poisoned memory with a known answer, and write nothing past it.

namespace opforge::internal {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;
using LlmOps = GpuTest;

DeviceBuffer filled(std::size_t count, float value) {
  return on_gpu(std::vector<float>(count, value));
}

void expect_all(const Guarded& memory, float value) {
  const Bytes bytes = memory.read();
  std::vector<float> floats(bytes.size() / sizeof(float));
  std::memcpy(floats.data(), bytes.data(), bytes.size());
  EXPECT_THAT(floats, Each(FloatNear(value, 1e-5F * std::max(std::abs(value), 1.0F))));
  EXPECT_TRUE(memory.is_guard_whole());
}

TEST_F(LlmOps, ANormStaysWithinItsMemoryAtAnyWidth) {
  const Norm norm;
  for (const std::size_t width : {1, 64, 100, 3000, 16392}) {
    constexpr std::size_t rows = 203;
    const NormSettings settings{.rows = rows,
                                .width = static_cast<std::int64_t>(width),
                                .dtype = DType::fp32,
                                .epsilon = 0};
    const DeviceBuffer twos = filled(rows * width, 2);
    const Guarded output(4 * rows * width);
    const Guarded sum(4 * rows * width);
    const Guarded of_input(4 * rows * width);
    const Guarded of_weight(4 * width);
    const Guarded saved(8 * rows);
    const Guarded workspace(Norm::workspace_bytes(settings));
    const void* any = twos.data<void>();
    auto* moments = static_cast<float*>(saved.data());
    norm.forward(settings, {any, any, any, nullptr, output.data(), sum.data(), moments});
    norm.backward(settings, {sum.data(), any, moments, any, any, of_input.data(), of_weight.data(),
                             nullptr, workspace.data()});
    expect_all(output, 2);
    expect_all(sum, 4);
    expect_all(of_input, 2);
    expect_all(of_weight, 2 * rows);
    EXPECT_TRUE(saved.is_guard_whole() && workspace.is_guard_whole());
  }
}

TEST_F(LlmOps, RotaryBackwardUndoesAQuarterTurnInPlace) {
  const RotaryEmbedding rotary;
  for (const std::int64_t size : {64, 6}) {
    const RotarySettings settings{.length = 9, .head_size = size, .dtype = DType::fp32};
    const DeviceBuffer zeros = filled(9 * size, 0);
    const DeviceBuffer ones = filled(9 * size * 3, 1);
    const Guarded output(4 * 9 * size * 3);
    const RotaryTables tables{zeros.data<void>(), ones.data<void>(), size};
    const HeadTensor rotated{output.data(), 0, size, 3 * size};
    rotary.forward(settings, tables, {{ones.data<void>(), 0, size, 3 * size}, rotated, 3});
    rotary.backward(settings, tables, {rotated, rotated, 3});
    expect_all(output, 1);
  }
}

TEST_F(LlmOps, AGatedBackwardPassWritesTheOutputAgain) {
  const GatedActivation gated;
  for (const std::int64_t width : {264, 13}) {
    const GatedSettings settings{.rows = 21, .width = width, .dtype = DType::fp32};
    const DeviceBuffer gate = filled(21 * width, 30);
    const DeviceBuffer up = filled(21 * width, 0.5);
    const Guarded output(4 * 21 * width);
    const Guarded of_gate(4 * 21 * width);
    const Guarded of_up(4 * 21 * width);
    const GateAndUp<const void*> inputs{gate.data<void>(), up.data<void>(), width};
    gated.forward(settings, inputs, output.data());
    gated.backward(settings, inputs, output.data(), {of_gate.data(), of_up.data(), width},
                   output.data());
    expect_all(output, 15);
    expect_all(of_gate, 7.5);
    expect_all(of_up, 450);
  }
}

TEST_F(LlmOps, EqualLogitsCostTheLogOfTheVocabulary) {
  const CrossEntropySettings settings{
      .tokens = 21, .hidden = 5, .vocabulary = 77, .dtype = DType::fp32, .label_smoothing = 1};
  const DeviceBuffer ones = filled(77 * 5, 1);
  const DeviceBuffer labels = on_gpu(std::vector<std::int64_t>(21, 76));
  const Guarded loss(4);
  const Guarded of_input(4 * 21 * 5);
  const Guarded of_weight(4 * 77 * 5);
  const Guarded workspace(LinearCrossEntropy::workspace_bytes(settings));
  CrossEntropyTensors tensors{ones.data<void>(),
                              ones.data<void>(),
                              labels.data<std::int64_t>(),
                              nullptr,
                              static_cast<float*>(loss.data()),
                              nullptr,
                              of_input.data(),
                              of_weight.data()};
  const LinearCrossEntropy cross_entropy;
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { cross_entropy.run(settings, tensors); }),
      HasSubstr("workspace is null"));
  EXPECT_TRUE(loss.is_untouched_from(0));
  tensors.workspace = workspace.data();
  cross_entropy.run(settings, tensors);
  expect_all(loss, std::log(77.0F));
  expect_all(of_input, 0);
  expect_all(of_weight, 0);
  EXPECT_TRUE(workspace.is_guard_whole());
}

}  // namespace
}  // namespace opforge::internal
