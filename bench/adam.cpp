#include <opforge/opforge.hpp>

#include <bit>
#include <functional>
#include <numeric>
#include <random>

#include "bench/bench.hpp"
#include "examples/gpt2_shapes.hpp"
#include "ops/host/dtypes.hpp"
#include "support/stopwatch.hpp"
#include "tests/support/bare_driver.hpp"

namespace opforge::internal {
namespace {

constexpr int rounds = 9;
constexpr int calls_per_round = 10;

DeviceBuffer random_buffer(std::size_t bytes, DType dtype, double low, double high, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(1 << 20);
  std::ranges::generate(values, [&] { return uniform(generator); });
  const auto pattern = encode_elements(values, dtype);
  DeviceBuffer buffer(bytes);
  std::size_t filled = std::min(bytes, pattern.size());
  buffer.write(pattern.data(), filled);
  const auto start = std::bit_cast<CUdeviceptr>(buffer.data());
  for (; filled < bytes; filled *= 2) {
    CUDA_CALL(cuMemcpyDtoD, start + filled, start, std::min(filled, bytes - filled));
  }
  return buffer;
}

/// By the host's clock, from an idle GPU to an idle GPU, so that host overhead counts.
double milliseconds_per_call(const std::function<void()>& call) {
  CUDA_CALL(cuCtxSynchronize);
  const Stopwatch watch;
  for (int index = 0; index < calls_per_round; ++index) {
    call();
  }
  CUDA_CALL(cuCtxSynchronize);
  return watch.milliseconds() / calls_per_round;
}

/// The shifts move the parameters and gradients, and the state, off their boundaries by that many
/// elements.
Json measure_case(const FusedAdam& adam, const std::vector<std::int64_t>& sizes, DType dtype,
                  std::size_t param_shift = 0, std::size_t state_shift = 0) {
  const std::size_t element = element_size(dtype);
  const std::size_t bytes = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) * element;
  const auto params = random_buffer(bytes + 16, dtype, -1, 1, 1);
  const auto grads = random_buffer(bytes + 16, dtype, -1, 1, 2);
  const auto averages = random_buffer(bytes + 16, dtype, -1, 1, 3);
  const auto squares = random_buffer(bytes + 16, dtype, 0, 1, 4);
  std::vector<AdamTensor> tensors;
  for (std::size_t start = 0; const std::int64_t size : sizes) {
    const std::size_t param_at = (start + param_shift) * element;
    const std::size_t state_at = (start + state_shift) * element;
    tensors.push_back({params.data<char>() + param_at, grads.data<char>() + param_at,
                       averages.data<char>() + state_at, squares.data<char>() + state_at, size,
                       dtype, 100});
    start += size;
  }
  // The copy is as large in every case, so that a small case is not compared with a slow copy.
  constexpr std::size_t copy_bytes = std::size_t{3} << 30;
  const auto source = random_buffer(copy_bytes, dtype, -1, 1, 5);
  const DeviceBuffer destination(copy_bytes);

  std::vector<double> step_times;
  std::vector<double> copy_times;
  for (int round = 0; round < rounds; ++round) {
    step_times.push_back(
        milliseconds_per_call([&] { adam.step(tensors, {.weight_decay = 0.01}); }));
    copy_times.push_back(milliseconds_per_call([&] {
      CUDA_CALL(cuMemcpyDtoDAsync, std::bit_cast<CUdeviceptr>(destination.data()),
                std::bit_cast<CUdeviceptr>(source.data()), copy_bytes, nullptr);
    }));
  }
  return {{"step_ms", median(step_times)},
          {"gb_per_s", 7.0 * static_cast<double>(bytes) / median(step_times) / 1e6},
          {"copy_gb_per_s", 2.0 * copy_bytes / median(copy_times) / 1e6}};
}

}  // namespace

Json measure_adam() {
  set_device(0);
  const FusedAdam adam;
  Json results;
  for (const DTypeInfo& type : compute_dtypes) {
    results[formatted("GPT-2 large, {}", type.name)] =
        measure_case(adam, gpt2_large_sizes(), type.dtype);
  }
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    const std::string name = formatted("GPT-2 large, {}, ", info_of(dtype).name);
    results[name + "all at odd offsets"] = measure_case(adam, gpt2_large_sizes(), dtype, 1, 1);
    results[name + "odd offsets, aligned state"] =
        measure_case(adam, gpt2_large_sizes(), dtype, 1, 0);
  }
  results["2,000 tensors of 4,096, fp32"] =
      measure_case(adam, std::vector<std::int64_t>(2000, 4096), DType::fp32);
  return results;
}

}  // namespace opforge::internal
