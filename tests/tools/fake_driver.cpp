// A libcuda.so.1 for hardware that the tests lack: several GPUs, other generations, old drivers.
// It runs no kernel. Like the real one, it refuses code that does not suit the device or itself.
// By its clock, a launch takes `grid.x` microseconds from sm_90 on, and `block.x` before.
//
//   FAKE_CUDA_GPUS     compute capabilities, as in "80 90"
//   FAKE_CUDA_VERSION  what cuDriverGetVersion gives, as in 12040; 0 acts as the toolkit's stub
//   FAKE_CUDA_INIT     "crash", or an error number for cuInit
//   FAKE_CUDA_LOG      a file that gets a line for each cuInit and each launch

#include <cuda.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): as in cuda.h.

struct CUctx_st {
  int device;
};

struct CUstream_st {
  CUcontext context;
};

struct CUevent_st {
  double microseconds;
};

struct CUlib_st {
  bool is_ptx;
  int sm;
  int cuda_version;
};

namespace {

std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

std::vector<int> gpus() {
  std::istringstream list(setting("FAKE_CUDA_GPUS", ""));
  return {std::istream_iterator<int>(list), {}};
}

int driver_version() {
  return std::stoi(setting("FAKE_CUDA_VERSION", "13000"));
}

void record(const std::string& line) {
  std::ofstream(setting("FAKE_CUDA_LOG", "/dev/null"), std::ios::app) << line + "\n";
}

struct Allocation {
  std::vector<std::max_align_t> memory;
  int device;
};

pid_t started_in = 0;
std::mutex mutex;
std::map<int, CUctx_st> primary_contexts;
std::map<CUdeviceptr, Allocation, std::greater<>> allocations;
thread_local std::vector<CUcontext> context_stack;
thread_local double clock_microseconds = 0;

CUlib_st inspect(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    // The flags hold the architecture. CUDA 13's layout (ABI 8) moves it up a byte.
    const bool newer = header.e_ident[EI_ABIVERSION] >= 8;
    const auto sm = static_cast<int>((newer ? header.e_flags >> 8 : header.e_flags) & 0xff);
    return {false, sm, newer && sm < 100 ? 13000 : 12000};
  }
  const std::string text = image;
  const auto after = [&](const std::string& marker) {
    return text.substr(text.find(marker) + marker.size());
  };
  const std::string release = after("release ");
  return {true, std::stoi(after(".target sm_")),
          1000 * std::stoi(release) + 10 * std::stoi(release.substr(3))};
}

CUresult check_runs(const CUlib_st& code, int device) {
  const int sm = gpus().at(device);
  if (code.cuda_version > driver_version()) {
    return code.is_ptx ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_ERROR_INVALID_IMAGE;
  }
  const bool runs = code.sm <= sm && (code.is_ptx || code.sm / 10 == sm / 10);
  return runs ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

}  // namespace

CUresult cuDriverGetVersion(int* version) {
  *version = driver_version();
  return *version == 0 ? CUDA_ERROR_STUB_LIBRARY : CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) {
  record("init " + std::to_string(getpid()));
  const std::string outcome = setting("FAKE_CUDA_INIT", "0");
  if (outcome == "crash") {
    std::abort();
  }
  if (started_in != 0 && started_in != getpid()) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  started_in = getpid();
  return gpus().empty() ? CUDA_ERROR_NO_DEVICE : static_cast<CUresult>(std::stoi(outcome));
}

CUresult cuGetErrorName(CUresult /*error*/, const char** /*name*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** /*text*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return started_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::strncpy(name, ("Fake " + std::to_string(gpus().at(device))).c_str(), size);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int sm = gpus().at(device);
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? sm / 10 : sm % 10;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/) {
  *bytes = std::size_t{1} << 30;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const std::scoped_lock lock(mutex);
  *context = &primary_contexts.try_emplace(device, CUctx_st{device}).first->second;
  return started_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  context_stack = {context};
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = context_stack.at(context_stack.size() - 1);
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (context_stack.empty()) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  *device = context_stack.back()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{context_stack.at(context_stack.size() - 1)};
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream /*stream*/) {
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  *event = new CUevent_st{};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  event->microseconds = clock_microseconds;
  return CUDA_SUCCESS;
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = static_cast<float>((end->microseconds - start->microseconds) / 1e3);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                              cuuint64_t* /*id*/, CUgraph* /*graph*/,
                                              const CUgraphNode** /*nodes*/,
                                              std::size_t* /*count*/) {
  return cuStreamIsCapturing(stream, status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* /*mode*/) {
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject* /*object*/, void* /*pointer*/, CUhostFn /*destroy*/,
                            unsigned /*count*/, unsigned /*flags*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphRetainUserObject(CUgraph /*graph*/, CUuserObject /*object*/, unsigned /*count*/,
                                 unsigned /*flags*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  Allocation allocation{std::vector<std::max_align_t>(bytes / sizeof(std::max_align_t) + 1)};
  const CUresult result = cuCtxGetDevice(&allocation.device);
  *address = std::bit_cast<CUdeviceptr>(allocation.memory.data());
  const std::scoped_lock lock(mutex);
  allocations[*address] = std::move(allocation);
  return result;
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::scoped_lock lock(mutex);
  allocations.erase(address);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, std::size_t bytes) {
  std::memcpy(std::bit_cast<void*>(destination), source, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, std::size_t bytes) {
  std::memcpy(destination, std::bit_cast<void*>(source), bytes);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  const std::scoped_lock lock(mutex);
  const auto found = allocations.lower_bound(address);
  const bool known =
      found != allocations.end() &&
      address - found->first < found->second.memory.size() * sizeof(std::max_align_t);
  for (unsigned index = 0; index < count; ++index) {
    int value = 0;
    if (known && attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      value = CU_MEMORYTYPE_DEVICE;
    } else if (known && attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      value = found->second.device;
    }
    *static_cast<int*>(values[index]) = value;
  }
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/,
                           CUlibraryOption* /*library_options*/, void** /*library_values*/,
                           unsigned /*library_count*/) {
  *library = new CUlib_st(inspect(static_cast<const char*>(image)));
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
  delete library;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* /*name*/) {
  *kernel = reinterpret_cast<CUkernel>(library);
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return context_stack.empty()
             ? CUDA_ERROR_INVALID_CONTEXT
             : check_runs(*reinterpret_cast<CUlibrary>(kernel), context_stack.back()->device);
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel /*kernel*/,
                              CUdevice /*device*/) {
  constexpr int most_shared_bytes = 227 * 1024;  // An H100's.
  const bool is_too_much =
      attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value > most_shared_bytes;
  return is_too_much ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned block_x, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned /*shared_bytes*/, CUstream stream,
                        void** /*arguments*/, void** /*extra*/) {
  if (stream == nullptr && context_stack.empty()) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  const int device = (stream != nullptr ? stream->context : context_stack.back())->device;
  const CUlib_st& code = *reinterpret_cast<CUlibrary>(function);
  record(std::string("launch ") + (code.is_ptx ? "compute_" : "sm_") + std::to_string(code.sm) +
         " on " + std::to_string(device));
  clock_microseconds += gpus().at(device) >= 90 ? grid_x : block_x;
  return check_runs(code, device);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** extra) {
  return cuLaunchKernel(function, 0, 0, 0, 0, 0, 0, 0, config->hStream, arguments, extra);
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, std::size_t* /*bytes*/, CUlibrary library,
                            const char* /*name*/) {
  *address = std::bit_cast<CUdeviceptr>(library);
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr /*destination*/, CUdeviceptr /*source*/, std::size_t /*bytes*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes,
                       CUstream /*stream*/) {
  return cuMemcpyHtoD(destination, std::bit_cast<void*>(source), bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr /*destination*/, CUdeviceptr /*source*/,
                           std::size_t /*bytes*/, CUstream /*stream*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char value, std::size_t count,
                         CUstream /*stream*/) {
  std::memset(std::bit_cast<void*>(destination), value, count);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr /*destination*/, unsigned /*value*/, std::size_t /*count*/,
                          CUstream /*stream*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/,
                                cuuint32_t /*rank*/, void* /*data*/, const cuuint64_t* /*extents*/,
                                const cuuint64_t* /*strides*/, const cuuint32_t* /*box*/,
                                const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle /*swizzle*/,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
