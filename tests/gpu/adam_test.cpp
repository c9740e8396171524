#include <bit>
#include <thread>

#include "tests/gpu/adam_arena.hpp"

namespace opforge::internal {
namespace {

using Adam = GpuTest;

/// A large rate, so that a wrong update cannot hide in bf16's rounding.
constexpr AdamOptions bold{.learning_rate = 0.05, .weight_decay = 0.1};

std::vector<Shape> in_every_dtype(const std::vector<Shape>& shapes) {
  std::vector<Shape> all;
  for (Shape shape : shapes) {
    for (const DTypeInfo& type : compute_dtypes) {
      shape.dtype = type.dtype;
      all.push_back(shape);
    }
  }
  return all;
}

/// Gives the tensors counters on the device, which hold `index % 5` steps; or one for all, at 0.
DeviceBuffer count_on_device(AdamArena& arena, bool shared) {
  std::vector<std::int64_t> counts(arena.tensors.size());
  for (std::size_t index = 0; index < counts.size(); ++index) {
    counts[index] = static_cast<std::int64_t>(index % 5);
  }
  DeviceBuffer counters = on_gpu(counts);
  for (std::size_t index = 0; index < counts.size(); ++index) {
    arena.tensors[index].step = 0;
    arena.tensors[index].device_step = counters.data<std::int64_t>() + (shared ? 0 : index);
  }
  return counters;
}

TEST_F(Adam, IsRightAtEveryLengthAroundAVectorAndATile) {
  std::vector<Shape> shapes;
  for (const std::int64_t edge : {1, 8, 256, 512, 1024, 2048, 4096, 8192, 65536}) {
    shapes.insert(shapes.end(), {{edge - 1}, {edge}, {edge + 1}});
  }
  AdamArena arena(in_every_dtype(shapes));
  FusedAdam().step(arena.tensors, bold);
  arena.expect_updated(bold);
}

TEST_F(Adam, IsRightForViewsAtOddOffsets) {
  AdamArena arena(in_every_dtype({{9000, {}, {1, 1, 1, 1}},
                                  {9000, {}, {3, 0, 0, 0}},
                                  {9000, {}, {0, 2, 0, 0}},
                                  {9000, {}, {0, 0, 5, 0}},
                                  {9000, {}, {0, 0, 0, 7}},
                                  {2048, {}, {31, 7, 15, 23}},
                                  {3, {}, {30, 0, 0, 0}},
                                  {4096, {}, {8, 0, 0, 0}}}));
  FusedAdam().step(arena.tensors, bold);
  arena.expect_updated(bold);
}

TEST_F(Adam, FollowsEachOptionOverSeveralSteps) {
  const FusedAdam adam;
  for (const AdamOptions& options :
       {AdamOptions{}, bold,
        AdamOptions{.learning_rate = 0.05, .weight_decay = 0.3, .adamw = false},
        AdamOptions{.learning_rate = 0.05, .bias_correction = false},
        AdamOptions{.learning_rate = 0.05, .beta1 = 0, .beta2 = 0, .epsilon = 0.1},
        AdamOptions{.learning_rate = 0.05, .beta1 = 0.99, .beta2 = 0.99999},
        AdamOptions{.learning_rate = 0}}) {
    AdamArena arena(in_every_dtype({{5000}}));
    for (const std::int64_t step : {1LL, 2LL, 3LL, 1000LL, 1LL << 40}) {
      for (AdamTensor& tensor : arena.tensors) {
        tensor.step = step;
      }
      adam.step(arena.tensors, options);
      arena.expect_updated(options);
    }
  }
}

TEST_F(Adam, IsRightForRandomListsWithAStepCountEach) {
  const FusedAdam adam;
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 generator(seed);
    const auto below = [&](unsigned limit) { return static_cast<int>(generator() % limit); };
    std::vector<Shape> shapes(300 + below(300));
    for (Shape& shape : shapes) {
      shape = {below(8) == 0 ? 0 : below(5000),
               compute_dtypes[below(3)].dtype,
               {below(8) / 7, 0, below(8) / 7, 0}};
    }
    AdamArena arena(shapes, seed);
    for (AdamTensor& tensor : arena.tensors) {
      tensor.step = 1 + below(50);
    }
    adam.step(arena.tensors, bold);
    arena.expect_updated(bold);
  }
}

TEST_F(Adam, LeavesAZeroGradientsParameterAndSpreadsNoNan) {
  const float nan = std::nanf("");
  const auto param = on_gpu<float>({1, 2, 3, 4});
  const auto grad = on_gpu<float>({0, nan, HUGE_VALF, 1});
  const auto state = on_gpu(std::vector<float>(8));
  const std::array tensors = {AdamTensor{param.data(), grad.data(), state.data(),
                                         state.data<float>() + 4, 4, DType::fp32, 1}};
  FusedAdam().step(tensors, {.learning_rate = 0.5});
  EXPECT_THAT(from_gpu<float>(param, 4),
              ElementsAre(1, testing::IsNan(), testing::IsNan(), testing::FloatEq(3.5)));
}

TEST_F(Adam, ReplaysInAGraphWithItsBiasCorrection) {
  for (const bool shared : {false, true}) {
    AdamArena arena(in_every_dtype(std::vector<Shape>(200, {100})));
    const DeviceBuffer counters = count_on_device(arena, shared);
    // The op is first used inside the capture, and is gone before the first replay.
    const Graph graph([&](Stream stream) {
      AdamOptions options = bold;
      options.stream = stream;
      FusedAdam().step(arena.tensors, options);
    });
    arena.expect_unchanged();
    for (std::int64_t replay = 1; replay <= 3; ++replay) {
      graph.replay();
      arena.expect_updated(bold, [&](std::size_t index) {
        return replay + static_cast<std::int64_t>(shared ? 0 : index % 5);
      });
    }
    EXPECT_EQ(from_gpu<std::int64_t>(counters, 1)[0], 3);
  }
}

TEST_F(Adam, ReadsRateScaleAndSkipFromTheDeviceAtEachReplay) {
  AdamArena arena(in_every_dtype({{3000}}));
  const DeviceBuffer counters = count_on_device(arena, /*shared=*/true);
  DeviceBuffer scalars(3 * sizeof(float));
  const auto* values = scalars.data<float>();
  const Graph graph([&](Stream stream) {
    FusedAdam().step(arena.tensors, {.weight_decay = 0.1,
                                     .device_learning_rate = values,
                                     .device_grad_scale = values + 1,
                                     .device_skip = values + 2,
                                     .stream = stream});
  });
  std::int64_t step = 0;
  for (const std::array<float, 3> now :
       {std::array{0.25F, 8.0F, 0.0F}, {0.25F, 8.0F, 1.0F}, {0.03125F, 0.5F, 0.0F}}) {
    scalars.write(now.data(), sizeof now);
    graph.replay();
    const bool skipped = now[2] != 0;
    step += skipped ? 0 : 1;
    arena.expect_updated(
        {.learning_rate = now[0], .weight_decay = 0.1},
        [&](std::size_t) { return skipped ? 0 : step; }, now[1]);
    EXPECT_EQ(from_gpu<std::int64_t>(counters, 1)[0], step);
  }
}

TEST_F(Adam, RefusesToCaptureAHostsStepCount) {
  AdamArena arena(in_every_dtype({{100}}));
  const Graph graph([&](Stream stream) {
    EXPECT_THAT(message_of(ErrorCode::invalid_argument,
                           [&] { FusedAdam().step(arena.tensors, {.stream = stream}); }),
                HasSubstr("device_step"));
  });
}

TEST_F(Adam, RefusesHostMemoryBeforeChangingAnything) {
  AdamArena arena(std::vector<Shape>(100, {100}));
  const std::vector<float> on_host(100);
  auto tensors = arena.tensors;
  tensors.back().grad = on_host.data();
  EXPECT_THAT(message_of(ErrorCode::invalid_argument, [&] { FusedAdam().step(tensors); }),
              HasSubstr("tensors[99].grad is not in GPU memory"));
  arena.expect_unchanged();
}

TEST_F(Adam, ServesThreadsThatHaveNoContext) {
  const FusedAdam adam;
  std::vector<std::jthread> threads(8);
  for (unsigned seed = 0; auto& thread : threads) {
    thread = std::jthread([&, seed = ++seed] {
      AdamArena arena(in_every_dtype({{20000}}), seed);
      adam.step(arena.tensors, bold);
      arena.expect_updated(bold);
    });
  }
}

TEST_F(Adam, ReachesEveryElementOfAHugeTensorAndTheTensorAfterIt) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  CUDA_CALL(cuMemGetInfo, &free_bytes, &total_bytes);
  const std::size_t count = (std::size_t{1} << (free_bytes > 40e9 ? 32 : 31)) + 4099;
  if (free_bytes < 8 * count + (1 << 30)) {
    GTEST_SKIP() << "it takes 18 GB of GPU memory";
  }
  // In bf16: the parameter is 2, the gradient 1 and the state 0. A step of 0.5 leaves 1.5.
  std::vector<DeviceBuffer> arrays;
  for (const unsigned short bits : {0x4000, 0x3f80, 0, 0}) {
    CUDA_CALL(cuMemsetD16, std::bit_cast<CUdeviceptr>(arrays.emplace_back(2 * count).data()), bits,
              count);
  }
  AdamArena after({{5000, DType::bf16}});
  const std::array tensors = {
      AdamTensor{arrays[0].data(), arrays[1].data(), arrays[2].data(), arrays[3].data(),
                 static_cast<std::int64_t>(count), DType::bf16, 1},
      after.tensors[0]};
  FusedAdam().step(tensors, {.learning_rate = 0.5});
  after.expect_updated({.learning_rate = 0.5});
  const std::vector<unsigned short> expected(1 << 24, 0x3fc0);
  std::vector<unsigned short> chunk(expected.size());
  for (std::size_t start = 0; start < count; start += chunk.size()) {
    const std::size_t size = std::min(chunk.size(), count - start);
    arrays[0].read(chunk.data(), 2 * size, 2 * start);
    ASSERT_TRUE(std::equal(chunk.data(), chunk.data() + size, expected.data()))
        << "from element " << start;
  }
}

}  // namespace
}  // namespace opforge::internal
