#include "ops/cpu_optimizers/launcher.hpp"
#include "ops/folder.hpp"

namespace opforge::internal {

OpFolder cpu_optimizers_folder() {
  return {.ops = {{.name = "cpu_adagrad",
                   .build_variable = "DS_BUILD_CPU_ADAGRAD",
                   .self_check = check_cpu_adagrad,
                   .on_host = true,
                   .reserves_name = true},
                  {.name = "cpu_adam",
                   .build_variable = "DS_BUILD_CPU_ADAM",
                   .self_check = check_cpu_adam,
                   .on_host = true,
                   .reserves_name = true},
                  {.name = "cpu_lion",
                   .build_variable = "DS_BUILD_CPU_LION",
                   .self_check = check_cpu_lion,
                   .on_host = true}}};
}

}  // namespace opforge::internal
