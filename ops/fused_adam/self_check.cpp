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

}  // namespace

void check_fused_adam(Session& session, int device) {
  const AdamLauncher launcher(session);
  check_adam([&](auto tensors, const auto& options) { launcher.step(tensors, options); }, device);
  check_clipping(ClipLauncher(session), device);
}

}  // namespace opforge::internal
