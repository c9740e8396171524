#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "builder/probe/cuda_version.hpp"

// Every driver has these forms, which CUDA 13's cuda.h no longer declares.
// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, std::size_t*);
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)

namespace opforge::internal {

// Each is in the 12.0 driver under the name that cuda.h gives it in CUDA 12 and 13 alike.
// clang-format off
#define OPFORGE_DRIVER_FUNCTIONS(X)                       \
  X(init, cuInit)                                         \
  X(error_name, cuGetErrorName)                           \
  X(error_string, cuGetErrorString)                       \
  X(device_count, cuDeviceGetCount)                       \
  X(device_name, cuDeviceGetName)                         \
  X(device_attribute, cuDeviceGetAttribute)               \
  X(device_memory, cuDeviceTotalMem)                      \
  X(retain_primary_context, cuDevicePrimaryCtxRetain)     \
  X(release_primary_context, cuDevicePrimaryCtxRelease)   \
  X(push_context, cuCtxPushCurrent)                       \
  X(pop_context, cuCtxPopCurrent)                         \
  X(current_context, cuCtxGetCurrent)                     \
  X(context_device, cuCtxGetDevice)                       \
  X(synchronize_context, cuCtxSynchronize)                \
  X(create_stream, cuStreamCreate)                        \
  X(destroy_stream, cuStreamDestroy)                      \
  X(synchronize_stream, cuStreamSynchronize)              \
  X(query_stream, cuStreamQuery)                          \
  X(create_event, cuEventCreate)                          \
  X(destroy_event, cuEventDestroy)                        \
  X(record_event, cuEventRecord)                          \
  X(time_between, cuEventElapsedTime)                     \
  X(stream_context, cuStreamGetCtx)                       \
  X(stream_is_capturing, cuStreamIsCapturing)             \
  X(capture_info, cuStreamGetCaptureInfo_v2)              \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode) \
  X(create_user_object, cuUserObjectCreate)               \
  X(give_to_graph, cuGraphRetainUserObject)               \
  X(pointer_attributes, cuPointerGetAttributes)           \
  X(load_library, cuLibraryLoadData)                      \
  X(unload_library, cuLibraryUnload)                      \
  X(library_kernel, cuLibraryGetKernel)                   \
  X(kernel_function, cuKernelGetFunction)                 \
  X(set_kernel_attribute, cuKernelSetAttribute)           \
  X(launch, cuLaunchKernel)                               \
  X(launch_with_attributes, cuLaunchKernelEx)             \
  X(library_variable, cuLibraryGetGlobal)                 \
  X(copy, cuMemcpy)                                       \
  X(queue_copy, cuMemcpyDtoDAsync)                        \
  X(queue_any_copy, cuMemcpyAsync)                        \
  X(queue_fill, cuMemsetD32Async)                         \
  X(queue_byte_fill, cuMemsetD8Async)                     \
  X(encode_tensor_map, cuTensorMapEncodeTiled)            \
  X(allocate, cuMemAlloc)                                 \
  X(free, cuMemFree)                                      \
  X(copy_to_device, cuMemcpyHtoD)                         \
  X(copy_to_host, cuMemcpyDtoH)
// clang-format on

/// The CUDA driver, opened at run time. A device's handle is its ordinal.
struct Driver {
  CudaVersion version;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define OPFORGE_DECLARE(member, function) decltype(&(function)) member = nullptr;
  OPFORGE_DRIVER_FUNCTIONS(OPFORGE_DECLARE)
#undef OPFORGE_DECLARE

  /// The driver's name for a result and its explanation.
  [[nodiscard]] std::string describe(CUresult result) const;

  /// Throws "cannot <action>: <the driver's reason>" unless `result` is success.
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) [[unlikely]] {
      fail_with(result, action);
    }
  }

 private:
  [[noreturn]] void fail_with(CUresult result, std::string_view action) const;
};

inline CUdeviceptr address_of(const void* pointer) {
  return std::bit_cast<CUdeviceptr>(pointer);
}

/// The driver, with CUDA started in this process. Throws `no_device` with a cause and a remedy.
const Driver& driver();

/// Whether this process has started CUDA, through opforge or not. Does not start it.
bool cuda_is_started();

/// The newest CUDA that the installed driver supports. Does not start CUDA.
std::optional<CudaVersion> installed_driver_version();

/// Why there is no driver that opforge can use, if so. Does not start CUDA.
std::optional<std::string> driver_problem();

}  // namespace opforge::internal
