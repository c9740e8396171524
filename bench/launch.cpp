#include <opforge/opforge.hpp>

#include <array>

#include "bench/bench.hpp"
#include "ops/catalog.hpp"
#include "support/stopwatch.hpp"
#include "tests/support/bare_driver.hpp"

namespace opforge::internal {
namespace {

constexpr int rounds = 401;
/// Few enough that the driver's queue never fills, which would time the GPU and not the host.
constexpr int launches_per_round = 200;

template <typename Call>
double microseconds_per_call(const OwnedStream& stream, const Call& call) {
  stream.synchronize();
  const Stopwatch watch;
  for (int index = 0; index < launches_per_round; ++index) {
    call();
  }
  return 1e3 * watch.milliseconds() / launches_per_round;
}

}  // namespace

Json measure_launch(const Path& nvrtc, const Path& scale_op) {
  set_device(0);
  const OwnedStream stream;
  const DeviceBuffer buffer(1024);
  auto* values = buffer.data<float>();
  float factor = 1;
  long long count = 256;

  const Kernel kernel = Builder().load(scale_op).kernel("scale<float>");
  const Artifact artifact =
      run_nvrtc(bare_job(*builtin_catalog().open(scale_op, {}), "scale<float>", nvrtc));
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUDA_CALL(cuModuleLoadData, &module, artifact.image.data());
  CUDA_CALL(cuModuleGetFunction, &function, module, artifact.symbol.c_str());
  const auto bare_launch = CUDA_FUNCTION(cuLaunchKernel);
  std::array<void*, 3> arguments = {static_cast<void*>(&values), &factor, &count};

  std::vector<double> checked;
  std::vector<double> bare;
  for (int round = 0; round < rounds; ++round) {
    checked.push_back(microseconds_per_call(stream, [&] {
      kernel.launch({.grid = 1, .block = 256, .stream = stream.get()}, values, factor, count);
    }));
    bare.push_back(microseconds_per_call(stream, [&] {
      bare_launch(function, 1, 1, 1, 256, 1, 1, 0, stream.get(), arguments.data(), nullptr);
    }));
  }
  stream.synchronize();
  return {{"checked_us", median(checked)}, {"bare_us", median(bare)}};
}

Json measure_tuned_launch(const Path& scale_op) {
  set_device(0);
  const OwnedStream stream;
  constexpr int count = 256;
  const DeviceBuffer buffer(count * sizeof(float));
  auto* values = buffer.data<float>();
  const Op op = Builder().load(scale_op);
  const Kernel plain = op.kernel("scale<float>");
  const auto launch = [](const Choice& choice) {
    const std::int64_t threads = choice["Threads"];
    return Launch{.grid = (choice["count"] + threads - 1) / threads, .block = threads};
  };
  const TunedKernel tuned(
      op, "scale<float>",
      {.axes = {{"Threads", {64, 128, 256}}}, .launch = launch, .bucketed = {"count"}});

  std::vector<double> tuned_times;
  std::vector<double> plain_times;
  for (int round = 0; round < rounds; ++round) {
    tuned_times.push_back(microseconds_per_call(stream, [&] {
      tuned.launch({.outputs = {{values, count}}, .stream = stream.get()}, values, 1.0F, count);
    }));
    plain_times.push_back(microseconds_per_call(stream, [&] {
      plain.launch({.grid = 1, .block = count, .stream = stream.get()}, values, 1.0F, count);
    }));
  }
  stream.synchronize();
  return {{"tuned_us", median(tuned_times)}, {"plain_us", median(plain_times)}};
}

}  // namespace opforge::internal
