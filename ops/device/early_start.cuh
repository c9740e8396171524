#pragma once

namespace opforge::device {

/// A kernel that is given to `LoadedKernel::launch_early` calls this before it touches memory.
__device__ inline void wait_for_earlier_work() {
#if OPFORGE_SM >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace opforge::device
