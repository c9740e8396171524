#include "ops/folder.hpp"
#include "ops/fused_lamb/launcher.hpp"

namespace opforge::internal {

OpFolder fused_lamb_folder() {
  return {.ops = {{.name = "fused_lamb",
                   .build_variable = "DS_BUILD_FUSED_LAMB",
                   .self_check = check_fused_lamb,
                   .reserves_name = true}}};
}

}  // namespace opforge::internal
