#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {
namespace {

using testing::Each;
using testing::Pair;

class Tuning : public GpuTest {
 protected:
  static constexpr int count = 1000;

  /// Each test has a source of its own, so it finds no result of an earlier run.
  static Op load() {
    const Path root = environment_path("OPFORGE_TEST_ROOT").value_or(".");
    return Builder().load(root / "tests/data/tuning/kernels.cu",
                          {.defines = {"RUN=" + random_name()}});
  }

  static TunedKernel twice(std::vector<TemplateArgument> flaws) {
    return {load(),
            "twice<float, {Delay}, {Flaw}>",
            {.axes = {{"Delay", {60, 0, 20}}, {"Flaw", std::move(flaws)}, {"Threads", {64}}},
             .where = [](const Choice& choice) { return choice["Delay"] * 100 > choice["count"]; },
             .launch =
                 [](const Choice& choice) {
                   return Launch{.grid = choice["count"] / choice["Threads"],
                                 .block = choice["Threads"]};
                 },
             .bucketed = {"count"}}};
  }
};

TEST_F(Tuning, TheFastestRightCandidateRunsOnceOnTheArguments) {
  const DeviceBuffer buffer = on_gpu(std::vector<float>(count, 1));
  auto* x = buffer.data<float>();
  const OwnedStream stream;
  const TunedKernel tuned = twice({0, 1});
  const TunedLaunch config{.outputs = {{x, count}}, .stream = stream.get()};
  tuned.launch(config, x, x, count);
  stream.synchronize();
  EXPECT_THAT(from_gpu<float>(buffer, count), Each(2));
  EXPECT_THAT(tuned.choose(config, x, x, count),
              ElementsAre(Pair("Delay", "20"), Pair("Flaw", "0"), Pair("Threads", "64")));
}

TEST_F(Tuning, AReferenceRulesOutAWrongDefault) {
  const DeviceBuffer x = on_gpu(std::vector<float>(count, 1));
  DeviceBuffer y = on_gpu(std::vector<float>(count, 0));
  const auto reference = [&] {
    y.write(std::vector<float>(count, 2).data(), count * sizeof(float));
  };
  const auto choice =
      twice({1, 0}).choose({.outputs = {{y.data<float>(), count}}, .reference = reference},
                           y.data<float>(), x.data<float>(), count);
  EXPECT_EQ(choice.at("Flaw"), "0");
  EXPECT_THAT(from_gpu<float>(y, count), Each(0));
}

TEST_F(Tuning, AMacroIsAnAxisAndScratchIsNotCompared) {
  const Op op = Builder().compile({"wait", "// " + random_name() + R"(
    __global__ void wait(int* count, int* note) {
      for (const long long start = clock64(); clock64() - start < CYCLES;) {}
      ++*count;
      *note = CYCLES;
    })"});
  const auto launch = [](const Choice& choice) {
    EXPECT_EQ(choice.text("CYCLES"), std::to_string(choice["CYCLES"]));
    return Launch{};
  };
  const TunedKernel tuned(
      op, "wait", {.defines = {{"CYCLES", {90'000, 10}}}, .launch = launch, .scratch = {"note"}});
  const DeviceBuffer buffer = on_gpu(std::vector<int>{5, 0});
  auto* both = buffer.data<int>();
  tuned.launch({.outputs = {{both, 1}, {both + 1, 1}}}, both, both + 1);
  EXPECT_THAT(from_gpu<int>(buffer, 2), ElementsAre(6, 10));
}

TEST_F(Tuning, AMistakeIsNamedAndLaunchesNothing) {
  const DeviceBuffer buffer = on_gpu(std::vector<float>(count, 1));
  auto* x = buffer.data<float>();
  const TunedKernel tuned = twice({0});
  constexpr ErrorCode bad = ErrorCode::invalid_argument;
  EXPECT_THAT(message_of(bad, [&] { tuned.launch({}, x, x, count); }),
              HasSubstr("list it in `outputs`"));
  EXPECT_THAT(message_of(bad, [&] { tuned.launch({}, x, x); }), HasSubstr("it takes 3 arguments"));
  EXPECT_THAT(message_of(bad, [&] { tuned.launch({}, x, x, 1.5); }),
              HasSubstr("'count' takes an integer"));
  EXPECT_THAT(message_of(bad, [&] { tuned.launch({}, x, x, 1 << 20); }),
              HasSubstr("no candidate meets"));
  EXPECT_THAT(message_of(bad, [&] { TunedKernel(load(), "count_up<{Delay}>", {}); }),
              HasSubstr("no `launch`"));
  EXPECT_THAT(from_gpu<float>(buffer, count), Each(1));
}

}  // namespace
}  // namespace opforge::internal
