#include <array>
#include <thread>

#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {
namespace {

constexpr const char* manifest = R"(
name = "tests"
kernels.add = { source = "k.cu", axes.type = ["int", "double"] }
kernels.reverse.source = "k.cu"
kernels.nothing.source = "k.cu"
)";

constexpr const char* source = R"(
#ifndef BONUS
#define BONUS 0
#endif
template <typename T>
__global__ void __launch_bounds__(128) add(T* values, T amount) {
  values[blockIdx.x * blockDim.x + threadIdx.x] += amount + BONUS;
}
__global__ void reverse(int* values, int count) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) staged[i] = values[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = staged[count - 1 - i];
}
__global__ void nothing() {}
)";

class Launches : public GpuTest {
 protected:
  Launches() {
    folder_.write("op.toml", manifest);
    folder_.write("k.cu", source);
  }

  [[nodiscard]] Kernel kernel(std::string_view name, const LoadOptions& options = {}) const {
    return builder_.load(folder_.path(), options).kernel(name);
  }
  [[nodiscard]] const Scratch& folder() const { return folder_; }

 private:
  Scratch folder_;
  Builder builder_;
};

TEST_F(Launches, RunEachVariantWithItsDefines) {
  const auto integers = on_gpu<int>({1, 2});
  const auto doubles = on_gpu<double>({1, 2});
  kernel("add<int>").launch({.block = 2}, integers.data<int>(), 10);
  kernel("add<double>", {.defines = {"BONUS=100"}})
      .launch({.grid = 2}, doubles.data<double>(), 0.5);
  kernel("nothing").launch({});
  EXPECT_THAT(from_gpu<int>(integers, 2), ElementsAre(11, 12));
  EXPECT_THAT(from_gpu<double>(doubles, 2), ElementsAre(101.5, 102.5));
  EXPECT_EQ(kernel("add<int>").prepare().max_threads, 128);
}

TEST_F(Launches, WithWrongArgumentsAreRefusedAndChangeNothing) {
  const auto values = on_gpu<int>({1});
  const Kernel add = kernel("add<int>");
  const auto refusal = [&](const Launch& config, const auto&... arguments) {
    return message_of(ErrorCode::invalid_argument, [&] { add.launch(config, arguments...); });
  };
  auto* data = values.data<int>();
  EXPECT_THAT(refusal({}, data),
              HasSubstr("it takes 2 arguments (int* values, int amount), and was given 1"));
  EXPECT_THAT(refusal({}, data, 1, 2), HasSubstr("was given 3"));
  EXPECT_THAT(refusal({}, data, 1.5), HasSubstr("'amount' takes int, and was given float64"));
  EXPECT_THAT(refusal({.grid = 0}, data, 1), HasSubstr("grid 0 x 1 x 1"));
  EXPECT_THAT(refusal({.grid = (1LL << 32) + 1}, data, 1), HasSubstr("each extent"));
  EXPECT_THAT(refusal({.grid = {1, 70000}}, data, 1), HasSubstr("65535"));
  EXPECT_THAT(refusal({.block = 256}, data, 1), HasSubstr("up to 128 threads"));
  EXPECT_THAT(refusal({.shared_bytes = 1 << 24}, data, 1), HasSubstr("dynamic shared memory"));
  EXPECT_THAT(refusal({.device = 63}, data, 1), HasSubstr("there is no device 63"));
  EXPECT_THAT(refusal({.device = -2}, data, 1), HasSubstr("there is no device -2"));
  EXPECT_THAT(from_gpu<int>(values, 1), ElementsAre(1));
}

TEST_F(Launches, MayTakeAllOfABlocksSharedMemory) {
  int bytes = 0;
  CUDA_CALL(cuDeviceGetAttribute, &bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0);
  std::vector<int> expected(bytes / sizeof(int));
  std::ranges::generate(expected, [next = 0]() mutable { return next++; });
  const auto values = on_gpu(expected);
  kernel("reverse").launch({.block = 256, .shared_bytes = static_cast<std::size_t>(bytes)},
                           values.data<int>(), static_cast<int>(expected.size()));
  std::ranges::reverse(expected);
  EXPECT_EQ(from_gpu<int>(values, expected.size()), expected);
}

TEST_F(Launches, GoToTheCallersStream) {
  const auto values = on_gpu<int>({0});
  const Kernel add = kernel("add<int>");
  const Graph graph([&](Stream stream) { add.launch({.stream = stream}, values.data<int>(), 5); });
  EXPECT_THAT(from_gpu<int>(values, 1), ElementsAre(0));
  graph.replay();
  graph.replay();
  EXPECT_THAT(from_gpu<int>(values, 1), ElementsAre(10));
}

TEST_F(Launches, FromManyThreadsShareOneCompile) {
  folder().write("k.cu", source + ("// " + random_name()));
  const Builder builder;
  std::array<OwnedStream, 8> streams;
  const auto values = on_gpu(std::vector<int>(streams.size()));
  std::vector<std::jthread> threads(streams.size());
  for (std::size_t index = 0; index < streams.size(); ++index) {
    threads[index] = std::jthread([&, index] {
      const Kernel add = builder.load(folder().path()).kernel("add<int>");
      for (int launch = 0; launch < 200; ++launch) {
        add.launch({.stream = streams[index].get()}, values.data<int>() + index, 1);
      }
    });
  }
  threads.clear();
  EXPECT_THAT(from_gpu<int>(values, streams.size()), testing::Each(200));
  EXPECT_EQ(builder.compile_count(), 1U);
}

TEST_F(Launches, FinishAfterEveryHandleIsGone) {
  const auto values = on_gpu(std::vector<int>(1 << 24));
  for (int round = 0; round < 3; ++round) {
    Builder()
        .load(folder().path())
        .kernel("add<int>")
        .launch({.grid = 1 << 17, .block = 128}, values.data<int>(), 1);
  }
  EXPECT_TRUE(from_gpu<int>(values, 1 << 24) == std::vector<int>(1 << 24, 3));
}

TEST_F(Launches, UseTheCallersOwnContext) {
  const Kernel add = kernel("add<int>");
  add.prepare();
  // cuda.h gives the name cuCtxCreate to a newer function in each major version.
  const auto create = bare_function<CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2");
  CUcontext own = nullptr;
  ASSERT_EQ(create(&own, 0, 0), CUDA_SUCCESS);
  {
    const auto values = on_gpu<int>({1});
    add.launch({}, values.data<int>(), 1);
    EXPECT_THAT(from_gpu<int>(values, 1), ElementsAre(2));
  }
  CUcontext current = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &current);
  EXPECT_EQ(current, own);
  CUDA_CALL(cuCtxDestroy, own);
}

TEST_F(Launches, SeeAnEditOnceTheOpIsLoadedAgain) {
  const auto values = on_gpu<int>({0});
  const Kernel before = kernel("add<int>");
  folder().write("k.cu", std::string("#define BONUS 10\n") + source);
  before.launch({}, values.data<int>(), 1);
  kernel("add<int>").launch({}, values.data<int>(), 1);
  EXPECT_THAT(from_gpu<int>(values, 1), ElementsAre(12));
}

TEST_F(Launches, OfABrokenSourceGiveItsFileAndLine) {
  folder().write("k.cu", "\n__global__ void nothing() { oops; }\n");
  EXPECT_THAT(message_of(ErrorCode::compile_failed, [&] { kernel("nothing").launch({}); }),
              HasSubstr(folder().path().native() + "/k.cu(2): error"));
}

TEST_F(GpuTest, ABufferRefusesACopyPastItsEnd) {
  DeviceBuffer buffer(8);
  const std::array<char, 8> bytes{};
  EXPECT_THAT(message_of(ErrorCode::invalid_argument, [&] { buffer.write(bytes.data(), 8, 1); }),
              HasSubstr("offset 1"));
  EXPECT_THAT(message_of(ErrorCode::driver, [] { DeviceBuffer(std::size_t{1} << 50); }),
              HasSubstr("cannot allocate"));
}

}  // namespace
}  // namespace opforge::internal
