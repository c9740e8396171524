#include "opforge/kernel.hpp"

#include "builder/runtime/lazy_kernel.hpp"
#include "builder/runtime/placement.hpp"

namespace opforge {

KernelInfo Kernel::prepare(int device) const {
  const auto& artifact = kernel_->on(internal::Placement(device).device(nullptr)).artifact();
  KernelInfo info{.target = artifact.target.name(),
                  .max_threads = artifact.max_threads,
                  .registers = artifact.registers,
                  .spill_bytes = artifact.spill_bytes};
  for (const detail::Slot& parameter : artifact.parameters) {
    info.parameters.push_back({parameter.name, parameter.type});
  }
  return info;
}

CUfunc_st* Kernel::handle(int device) const {
  return kernel_->on(internal::Placement(device).device(nullptr)).function();
}

void Kernel::launch_erased(const Launch& config, detail::Arguments arguments) const {
  kernel_->launch(config, arguments);
}

}  // namespace opforge
