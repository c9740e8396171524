#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <tuple>

#include "ops/host/dtypes.hpp"
#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {
namespace {

/// Tests run from the repository's root, unless OPFORGE_TEST_ROOT names it.
Path sources() {
  return environment_path("OPFORGE_TEST_ROOT").value_or(".") / "tests/data/sources";
}

class Files : public GpuTest {
 protected:
  [[nodiscard]] Op load(const Path& name, const LoadOptions& options = {}) const {
    return builder_.load(sources() / name, options);
  }
  [[nodiscard]] Op layer() const {
    return load("layer/layer.cu", {.include_folders = {sources() / "layer/include"}});
  }

 private:
  Builder builder_;
};

template <typename... Args>
std::string refusal(const Kernel& kernel, const Args&... arguments) {
  return message_of(ErrorCode::invalid_argument, [&] { kernel.launch({}, arguments...); });
}

TEST_F(Files, APyTorchExtensionRunsInHalfPrecision) {
  constexpr int rows = 3;
  constexpr int width = 1000;
  std::mt19937 random(1);
  std::uniform_real_distribution<float> between(-2, 2);
  std::vector<double> values((rows + 1) * width);
  std::ranges::generate(values, [&] { return between(random); });
  const std::vector<std::byte> bytes = encode_elements(values, DType::fp16);
  values = decode_elements(bytes, DType::fp16);
  const auto input = on_gpu(bytes);
  const auto output = on_gpu(std::vector<std::uint16_t>(rows * width, 0xffff));
  const auto* x = input.data<__half>();
  const void* weight = input.data<std::uint16_t>() + rows * width;
  load("extension.cu")
      .kernel("rms_norm", {"half", 64})
      .launch({.grid = rows, .block = 64}, output.data<__half>(), x, weight, width, 1e-6);

  const auto result = decode_elements(from_gpu<std::byte>(output, 2 * rows * width), DType::fp16);
  for (int row = 0; row < rows; ++row) {
    double squares = 0;
    for (int at = 0; at < width; ++at) {
      squares += std::pow(values[row * width + at], 2);
    }
    for (int at = 0; at < width; ++at) {
      const double expected =
          values[row * width + at] * values[rows * width + at] / std::sqrt(squares / width + 1e-6);
      // One rounding to fp16, after arithmetic in fp32.
      ASSERT_NEAR(result[row * width + at], expected,
                  spacing_at(expected, DType::fp16) / 2 + 1e-6 * std::abs(expected));
    }
  }
}

TEST_F(Files, AWrongArgumentIsNamedAndChangesNothing) {
  const auto values = on_gpu<float>({1, 1});
  const Kernel convolve = load("textbook.cu").kernel("convolve");
  auto* data = values.data<float>();
  std::array<float, 2> on_host{};
  EXPECT_THAT(refusal(convolve, data, data), HasSubstr("(float* out, const float* in, int n)"));
  EXPECT_THAT(refusal(convolve, data, values.data<double>(), 1),
              HasSubstr("'in' takes const float*, and was given an array of float64"));
  EXPECT_THAT(refusal(convolve, values.data<const float>(), data, 1),
              HasSubstr("'out' takes float*, and was given an array that is read-only"));
  EXPECT_THAT(refusal(convolve, data, on_host.data(), 1),
              HasSubstr("'in' points to the CPU's memory"));
  EXPECT_THAT(refusal(convolve, data, data, 1.0),
              HasSubstr("'n' takes int, and was given float64"));
  EXPECT_THAT(refusal(convolve, data, data, 1LL << 31),
              HasSubstr("'n' takes int, which cannot hold 2147483648"));
  EXPECT_THAT(refusal(convolve, data, 0, 1),
              HasSubstr("'in' takes const float*, and was given int32"));
  EXPECT_THAT(from_gpu<float>(values, 2), ElementsAre(1, 1));
}

TEST_F(Files, StructsGoByValueAndOverloadsByTheirParameters) {
  struct View {
    float* data;
    std::int32_t rows, cols;
  };
  struct Options {
    float scale;
    std::uint8_t activation;
    std::array<double, 3> bias;
    bool negate;
    alignas(8) std::array<float, 2> shift;
  };
  const Op op = layer();
  const auto values = on_gpu<float>({1, -9, 3});
  const View view{values.data<float>(), 1, 3};
  op.kernel("Apply").launch({}, view, Options{2, 1, {1, 2, 3}, true, {0, 0.25}});
  EXPECT_THAT(from_gpu<float>(values, 3), ElementsAre(-3.5, 0, -9.5));
  EXPECT_THAT(
      refusal(op.kernel("Apply"), view, view),
      HasSubstr(
          "'options' takes nn::detail::Layer::Options (48 bytes), and was given a struct of 16"));

  op.kernel("nn::detail::Fill(float *, float)").launch({}, values.data<float>(), 4);
  op.kernel("Fill(int*, int)").launch({}, values.data<int>() + 1, 4);
  EXPECT_EQ(from_gpu<float>(values, 1)[0], 4);
  EXPECT_EQ(from_gpu<int>(values, 2)[1], 5);
}

TEST_F(Files, KernelsShareTheirVariablesInAGraphToo) {
  const Op op = load("textbook.cu");
  const std::array<float, 5> taps = {3, 0, 1, 0, 0};
  op.write("taps", taps.data(), sizeof taps);
  const auto values = on_gpu<float>({2, 0, 0});
  auto* data = values.data<float>();
  const Kernel convolve = op.kernel("convolve");
  const Kernel first_tap = op.kernel("first_tap");
  convolve.prepare();
  first_tap.prepare();
  const float gain = 10;
  op.write("gain", &gain, sizeof gain);

  const Graph graph([&](Stream stream) {
    convolve.launch({.stream = stream}, data + 1, data, 1);
    first_tap.launch({.stream = stream}, data + 2);
  });
  graph.replay();
  graph.replay();
  unsigned calls = 0;
  op.read("calls", &calls, sizeof calls);
  EXPECT_EQ(calls, 7U + 2 * 101);
  EXPECT_THAT(from_gpu<float>(values, 3), ElementsAre(2, 80, 30));
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { op.write("gain", taps.data(), sizeof taps); }),
      HasSubstr("cannot copy 20 bytes: the variable 'gain' has 4"));
}

TEST_F(Files, KernelsShareVariableTemplatesAndStatics) {
  const Op op = load("statics.cu");
  const auto out = on_gpu<int>({0, 0, 0, 0, 0});
  op.kernel("produce").launch({}, std::tuple(10, 20.0F));
  op.kernel("consume").launch({}, out.data<int>(), 1);
  EXPECT_THAT(from_gpu<int>(out, 5), ElementsAre(11, 21, 100, 101, 1042));
}

TEST_F(Files, AVariableHasItsFirstValueBeforeAnyLaunch) {
  unsigned calls = 0;
  load("textbook.cu").read("calls", &calls, sizeof calls);
  EXPECT_EQ(calls, 7U);
}

TEST_F(Files, EachTargetTakesItsOwnBranch) {
  const auto total = on_gpu<double>({0});
  const auto built_for = on_gpu<int>({0});
  const Kernel tally = load("macros.cu").kernel("tally");
  tally.launch({.block = 32}, total.data<double>(), built_for.data<int>());
  EXPECT_THAT(from_gpu<double>(total, 1), ElementsAre(32 * 496));
  EXPECT_EQ(from_gpu<int>(built_for, 1)[0],
            10 * integer_after(tally.prepare().target, "_").value_or(0));
}

constexpr const char* generated = R"(
#include "offset.h"
template <typename T, int Amount, bool Twice = false>
__global__ void add(T* value) { *value += (Twice ? 2 : 1) * Amount + OFFSET + EXTRA; }
)";

Op compile_generated(const Builder& builder) {
  return builder.compile({"generated", generated, {{"offset.h", "#define OFFSET 100"}}},
                         {.options = {"-DEXTRA=1000", "-std=c++14", "-use_fast_math"}});
}

TEST_F(GpuTest, AStringTakesHeadersOptionsAndTemplateArguments) {
  const auto value = on_gpu<int>({0});
  const Op op = compile_generated(Builder());
  op.kernel("add", {"int", 3, true}).launch({}, value.data<int>());
  EXPECT_THAT(from_gpu<int>(value, 1), ElementsAre(1106));

  const Builder later;
  compile_generated(later).kernel("add<int, 3, true>").launch({}, value.data<int>());
  EXPECT_EQ(later.compile_count(), 0U);
}

TEST_F(GpuTest, AKernelsHandleServesTheDriversOwnCalls) {
  const auto value = on_gpu<int>({0});
  const Kernel add = compile_generated(Builder()).kernel("add<int, 1>");
  int* pointer = value.data<int>();
  std::array<void*, 1> arguments = {static_cast<void*>(&pointer)};
  CUDA_CALL(cuLaunchKernel, add.handle(), 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
  add.launch({}, std::bit_cast<CUdeviceptr>(pointer));
  EXPECT_THAT(from_gpu<int>(value, 1), ElementsAre(2202));
}

TEST_F(GpuTest, AStringsKernelIsUnloadedWhenDropped) {
  // Each image holds this much of the GPU's memory while it is loaded.
  constexpr std::size_t bytes = 64 << 20;
  const Builder builder;
  const auto free_memory = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    CUDA_CALL(cuMemGetInfo, &free, &total);
    return free;
  };
  const Op op = builder.compile({"large", R"(
    template <int N> __global__ void touch(char* out) { static char cells[64 << 20]; *out = ++cells[*out + N]; }
  )"});
  const auto out = on_gpu<char>({0});
  std::optional<Kernel> held = op.kernel("touch<0>");
  held->launch({}, out.data<char>());
  const std::size_t with_one = free_memory();
  for (int index = 1; index < 5; ++index) {
    op.kernel("touch", {index}).launch({}, out.data<char>());
  }
  EXPECT_GT(free_memory() + bytes / 2, with_one);
  held.reset();
  EXPECT_GT(free_memory(), with_one + bytes / 2);
}

}  // namespace
}  // namespace opforge::internal
