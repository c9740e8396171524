#include "opforge/kernel.hpp"

#include "builder/runtime/lazy_kernel.hpp"
#include "builder/runtime/placement.hpp"

namespace opforge {

KernelInfo Kernel::prepare(int device) const {
  const auto& artifact = kernel_->on(internal::Placement(device).device(nullptr)).artifact();
  return {.target = artifact.target.name(),
          .max_threads = artifact.max_threads,
          .registers = artifact.registers,
          .spill_bytes = artifact.spill_bytes};
}

void Kernel::launch_erased(const Launch& config, detail::Arguments arguments) const {
  kernel_->launch(config, arguments);
}

}  // namespace opforge
