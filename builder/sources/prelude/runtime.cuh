#pragma once

// The device functions of cuda_runtime.h that NVRTC lacks. They are macros, so that they do not
// clash with those of an NVRTC that has them.

#define cudaGridDependencySynchronize opforge_prelude::wait_for_earlier_grid
#define cudaTriggerProgrammaticLaunchCompletion opforge_prelude::start_dependent_grids

#ifndef OPFORGE_INSPECTING
namespace opforge_prelude {

__device__ __forceinline__ void wait_for_earlier_grid() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

__device__ __forceinline__ void start_dependent_grids() {
  asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace opforge_prelude
#endif
