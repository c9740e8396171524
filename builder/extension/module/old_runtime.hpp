// Before CUDA 12.8, the runtime takes no kernel that it did not load itself. These go to the
// driver.

#pragma once

#include <cuda.h>

#include "instances.hpp"

namespace opforge_module::old_runtime {

inline bool is_in_use() {
  static const bool is_old = [] {
    int version = 0;
    return cudaRuntimeGetVersion(&version) == cudaSuccess && version < 12080;
  }();
  return is_old;
}

inline void* driver() {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

#define OPFORGE_DRIVER(name)                                                    \
  [] {                                                                          \
    static auto* const function = function_in<decltype(name)>(driver(), #name); \
    return function;                                                            \
  }()

/// The runtime makes its context current at a thread's first call, and the driver does not.
inline CUfunction function_of(void* kernel) {
  CUfunction function = nullptr;
  const auto get = [&] {
    return OPFORGE_DRIVER(cuKernelGetFunction)(&function, static_cast<CUkernel>(kernel));
  };
  if (int device = 0; get() != CUDA_SUCCESS && cudaGetDevice(&device) == cudaSuccess &&
                      cudaSetDevice(device) == cudaSuccess) {
    get();
  }
  return function;
}

inline CUlaunchConfig config_of(const cudaLaunchConfig_t& given) {
  return {given.gridDim.x,
          given.gridDim.y,
          given.gridDim.z,
          given.blockDim.x,
          given.blockDim.y,
          given.blockDim.z,
          static_cast<unsigned>(given.dynamicSmemBytes),
          given.stream,
          reinterpret_cast<CUlaunchAttribute*>(given.attrs),
          given.numAttrs};
}

inline int launch(void* kernel, const cudaLaunchConfig_t& given, void** arguments) {
  const CUlaunchConfig config = config_of(given);
  const CUresult result =
      OPFORGE_DRIVER(cuLaunchKernelEx)(&config, function_of(kernel), arguments, nullptr);
  if (result != CUDA_ERROR_INVALID_VALUE) {
    return result;
  }
  const auto exceeds = [](dim3 size, dim3 most) {
    return size.x - 1 >= most.x || size.y - 1 >= most.y || size.z - 1 >= most.z;
  };
  const dim3 block = given.blockDim;
  const bool has_bad_shape = exceeds(given.gridDim, {0x7fffffff, 65535, 65535}) ||
                             exceeds(block, {1024, 1024, 64}) || block.x * block.y * block.z > 1024;
  return has_bad_shape ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
}

inline int get_attributes(void* kernel, cudaFuncAttributes& all) {
  CUfunction function = function_of(kernel);
  CUresult result = CUDA_SUCCESS;
  const auto get = [&](auto& member, CUfunction_attribute attribute) {
    int value = 0;
    if (result == CUDA_SUCCESS) {
      result = OPFORGE_DRIVER(cuFuncGetAttribute)(&value, attribute, function);
    }
    member = value;
  };
  get(all.sharedSizeBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  get(all.constSizeBytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES);
  get(all.localSizeBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  get(all.maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  get(all.numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS);
  get(all.ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION);
  get(all.binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION);
  get(all.cacheModeCA, CU_FUNC_ATTRIBUTE_CACHE_MODE_CA);
  get(all.maxDynamicSharedSizeBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  get(all.preferredShmemCarveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
  get(all.clusterDimMustBeSet, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET);
  get(all.requiredClusterWidth, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
  get(all.requiredClusterHeight, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT);
  get(all.requiredClusterDepth, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH);
  get(all.clusterSchedulingPolicyPreference,
      CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
  get(all.nonPortableClusterSizeAllowed, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  return result;
}

}  // namespace opforge_module::old_runtime
