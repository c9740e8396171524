#include <optional>
#include <thread>

#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {
namespace {

constexpr const char* source = R"(
__constant__ int amount;
__device__ int calls;
template <int N> __global__ void add(int* value) { *value += N * amount + 100 * calls++; }
)";

Op adders(const Builder& builder, int amount) {
  Op op = builder.compile({"adders", source});
  op.write("amount", &amount, sizeof amount);
  return op;
}

/// The parameter says whether the work is done by another thread than the one that captures.
class DuringACapture : public GpuTest, public testing::WithParamInterface<bool> {
 protected:
  static void expect_capture_survives(const std::function<void()>& work) {
    const auto value = on_gpu<int>({0});
    const Kernel add = adders(Builder(), 1).kernel("add<1>");
    add.prepare();
    const Graph graph([&](Stream stream) {
      add.launch({.stream = stream}, value.data<int>());
      if (GetParam()) {
        std::thread([&] { EXPECT_NO_THROW(work()); }).join();
      } else {
        work();
      }
      add.launch({.stream = stream}, value.data<int>());
    });
    graph.replay();
    EXPECT_THAT(from_gpu<int>(value, 1), ElementsAre(102));
  }
};

TEST_P(DuringACapture, BuffersComeAndGo) {
  std::optional<DeviceBuffer> older(1 << 26);
  expect_capture_survives([&] {
    older.reset();
    const DeviceBuffer newer(1 << 26);
  });
}

TEST_P(DuringACapture, KernelsComeAndGoWithTheirVariables) {
  std::optional<Op> older = adders(Builder(), 2);
  older->kernel("add<2>").prepare();
  const Op newer = adders(Builder(), 3);
  expect_capture_survives([&] {
    older.reset();
    // The first takes the value that was written, and the second copies it from the first.
    newer.kernel("add<2>").prepare();
    EXPECT_NE(newer.kernel("add<3>").handle(), nullptr);
  });
}

TEST_P(DuringACapture, ALayoutIsUsedAndFreed) {
  const AttentionShape shape{.queries = 64, .keys = 64, .head_size = 64};
  const auto zeros = on_gpu(std::vector<std::uint16_t>(64L * 64));
  const auto out = on_gpu(std::vector<std::uint16_t>(64L * 64, 1));
  const DeviceBuffer saved(Attention::saved_floats(shape) * sizeof(float));
  const HeadTensor input{zeros.data(), 4096, 4096, 64};
  const OwnedStream stream;
  expect_capture_survives([&] {
    const Layout layout(std::vector<std::uint8_t>{1}, 1, 1, 1, 64);
    Attention().forward(shape,
                        {input, input, input, {out.data(), 4096, 4096, 64}, saved.data<float>()},
                        {.layout = layout, .stream = stream.get()});
  });
  EXPECT_THAT(from_gpu<std::uint16_t>(out, 64L * 64), testing::Each(0));
}

INSTANTIATE_TEST_SUITE_P(OnEitherThread, DuringACapture, testing::Bool());

TEST_F(GpuTest, AGraphKeepsItsKernelsAndTheirVariables) {
  const auto value = on_gpu<int>({0});
  std::optional<Op> op = adders(Builder(), 2);
  // The variables live with this kernel, which the graph does not launch.
  op->kernel("add<1>").prepare();
  const Graph graph([&](Stream stream) {
    op->kernel("add<3>").launch({.stream = stream}, value.data<int>());
    op.reset();
  });
  const auto other = on_gpu<int>({0});
  adders(Builder(), 7).kernel("add<2>").launch({}, other.data<int>());
  graph.replay();
  graph.replay();
  EXPECT_THAT(from_gpu<int>(value, 1), ElementsAre(6 + 106));
}

TEST_F(GpuTest, AKernelIsUnloadedAfterItsGraph) {
  // The image holds this much of the GPU's memory while it is loaded.
  constexpr std::size_t bytes = 256 << 20;
  const auto free_memory = [] {
    const DeviceBuffer lets_ended_graphs_go(1);
    std::size_t free = 0;
    std::size_t total = 0;
    CUDA_CALL(cuMemGetInfo, &free, &total);
    return free;
  };
  const auto out = on_gpu<char>({0});
  std::optional<Graph> graph(std::in_place, [&](Stream stream) {
    Builder()
        .compile({"large",
                  "__global__ void touch(char* out) {"
                  "  static char cells[256 << 20]; *out = ++cells[*out]; }"})
        .kernel("touch")
        .launch({.stream = stream}, out.data<char>());
  });
  const std::size_t with_graph = free_memory();
  graph->replay();
  EXPECT_THAT(from_gpu<char>(out, 1), ElementsAre(1));
  graph.reset();
  // The driver tells of the graph's end in its own time.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (free_memory() < with_graph + bytes / 2) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
  }
}

}  // namespace
}  // namespace opforge::internal
