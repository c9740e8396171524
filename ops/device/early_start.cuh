#pragma once

namespace opforge::device {

/// A kernel that is given to `LoadedKernel::launch_early` calls this before it touches memory.
__device__ inline void wait_for_earlier_work() {
#if OPFORGE_SM >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets such a kernel, if one comes next, take its place on the GPU and wait there.
__device__ inline void let_later_work_start() {
#if OPFORGE_SM >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace opforge::device
