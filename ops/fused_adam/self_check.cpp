#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/fused_adam/clip_launcher.hpp"
#include "ops/fused_adam/launcher.hpp"
#include "ops/optimizer/adam_check.hpp"

namespace opforge::internal {
namespace {

void check_clipping(const ClipLauncher& launcher, int device) {
  std::vector<SampleArray> arrays;
  std::vector<Gradient> gradients;
  double squares = 0;
  for (const DTypeInfo& type : compute_dtypes) {
    SampleArray& array = arrays.emplace_back(type.dtype, device, 5);
    gradients.push_back({array.data(), SampleArray::size, type.dtype});
    for (std::size_t index = 0; index < SampleArray::size; ++index) {
      squares += array[index] * array[index];
    }
  }
  SampleArray workspace(DType::fp32, device, 6);
  launcher.measure(gradients,
                   {.max_norm = 2, .workspace = workspace.data<float>(), .device = device});
  // No square passes through more than 64 roundings on its way into the sum.
  const double norm = std::sqrt(squares);
  const auto results = workspace.read();
  Expected{norm, 64 * fp32_unit * norm}.require(results[0], "clipping's workspace", 0);
  Expected{norm / 2, 64 * fp32_unit * norm / 2}.require(results[1], "clipping's workspace", 1);
}

/// From zeros, the first step moves each element by the learning rate.
void check_random_rounding(const AdamLauncher& launcher, DType dtype, bool is_lean, int device) {
  constexpr double rate = 0.25;
  constexpr std::size_t part = 2 * (SampleArray::size + 13);
  SampleArray param(dtype, device, 1);
  SampleArray grad(dtype, device, 2, 0.25, 1);
  const DeviceMemory state(std::vector<std::byte>(5 * part), device);
  AdamTensor tensor{
      param.data(), grad.data(), state.data(), state.data() + part, SampleArray::size, dtype, 1};
  tensor.stochastic_rounding = !is_lean;
  if (is_lean) {
    tensor.exp_avg_scale = state.data() + 2 * part;
    tensor.exp_avg_sq_scale = state.data() + 3 * part;
    tensor.compensation =
        dtype == DType::fp32 ? nullptr : reinterpret_cast<std::int8_t*>(state.data() + 4 * part);
  }
  // The second step does too, if the moments were kept.
  for (; tensor.step <= 2; ++tensor.step) {
    launcher.step({&tensor, 1}, {.learning_rate = rate, .device = device});
  }
  std::vector<double> expected(SampleArray::size);
  for (std::size_t index = 0; index < expected.size(); ++index) {
    expected[index] = param[index] - 2 * rate;
  }
  // A moment of a quarter of its scale is kept to 4%.
  param.require(expected, 0.04 * rate + 2 * spacing_at(1, dtype),
                is_lean ? "param with 8-bit state" : "param, rounded at random");
}

}  // namespace

void check_fused_adam(Session& session, int device) {
  const AdamLauncher launcher(session);
  check_adam([&](auto tensors, const auto& options) { launcher.step(tensors, options); }, device);
  check_random_rounding(launcher, DType::bf16, false, device);
  for (const DTypeInfo& type : compute_dtypes) {
    check_random_rounding(launcher, type.dtype, true, device);
  }
  check_clipping(ClipLauncher(session), device);
}

}  // namespace opforge::internal
