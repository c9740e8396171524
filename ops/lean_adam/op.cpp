#include "ops/folder.hpp"
#include "ops/fused_adam/launcher.hpp"
#include "ops/host/self_check.hpp"

// FusedAdam's kernels for stochastic rounding and for 8-bit state. Its own launcher runs them. They
// are an op of their own, since they take longer to compile than all the rest of fused_adam.

namespace opforge::internal {
namespace {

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

void check_lean_adam(Session& session, int device) {
  const AdamLauncher launcher(session);
  check_random_rounding(launcher, DType::bf16, false, device);
  for (const DTypeInfo& type : compute_dtypes) {
    check_random_rounding(launcher, type.dtype, true, device);
  }
}

}  // namespace

OpFolder lean_adam_folder() {
  static constexpr std::array<std::string_view, 2> parts = {"lean_adam", "fused_adam"};
  return {.ops = {{.name = "lean_adam",
                   .build_variable = "DS_BUILD_LEAN_ADAM",
                   .self_check = check_lean_adam,
                   .parts = parts}}};
}

}  // namespace opforge::internal
