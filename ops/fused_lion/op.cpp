#include "ops/folder.hpp"
#include "ops/fused_lion/launcher.hpp"
#include "ops/optimizer/lion.hpp"

namespace opforge::internal {
namespace {

void check_fused_lion(Session& session, int device) {
  const LionLauncher launcher(session);
  check_lion([&](auto tensors, const auto& options) { launcher.step(tensors, options); }, device);
}

}  // namespace

OpFolder fused_lion_folder() {
  return {.ops = {{.name = "fused_lion",
                   .build_variable = "DS_BUILD_FUSED_LION",
                   .self_check = check_fused_lion}}};
}

}  // namespace opforge::internal
