#include "ops/folder.hpp"
#include "ops/fused_adam/launcher.hpp"

namespace opforge::internal {

OpFolder fused_adam_folder() {
  return {.ops = {{.name = "fused_adam",
                   .build_variable = "DS_BUILD_FUSED_ADAM",
                   .self_check = check_fused_adam,
                   .reserves_name = true}}};
}

}  // namespace opforge::internal
