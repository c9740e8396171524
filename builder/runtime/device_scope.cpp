#include "builder/runtime/device_scope.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "builder/probe/driver.hpp"
#include "builder/runtime/capture.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

int attribute_of(int device, CUdevice_attribute attribute) {
  int value = 0;
  driver().check(driver().device_attribute(&value, attribute, device), "describe the GPU");
  return value;
}

}  // namespace

int device_count() {
  static const int count = [] {
    int visible = 0;
    driver().check(driver().device_count(&visible), "count the GPUs");
    return std::min(visible, most_devices);
  }();
  return count;
}

std::optional<int> current_device() {
  const Driver& cuda = driver();
  CUcontext context = nullptr;
  CUdevice device = 0;
  // Asking for the device with no context would fail too, but as an error that sanitizers report.
  if (cuda.current_context(&context) != CUDA_SUCCESS || context == nullptr ||
      cuda.context_device(&device) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return device;
}

int multiprocessors_of(int device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

std::size_t shared_bytes_of(int device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
}

std::size_t l2_bytes_of(int device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
}

void check_device(int device) {
  if (device < 0 || device >= device_count()) [[unlikely]] {
    fail(ErrorCode::invalid_argument, "there is no device {}: the visible GPUs are 0 to {}", device,
         device_count() - 1);
  }
}

DeviceScope::DeviceScope(int device) : device_(device) {
  const Driver& cuda = driver();
  // With one GPU any context is on it, which spares each launch a question to the driver.
  CUcontext context = nullptr;
  if (device == 0 && device_count() == 1
          ? cuda.current_context(&context) == CUDA_SUCCESS && context != nullptr
          : current_device() == device) {
    return;
  }
  check_device(device);
  // One reference is kept for good, or the context would end with this scope, queued work and all.
  // Each scope takes another, which also brings the context back after a cudaDeviceReset.
  static std::array<std::atomic<bool>, most_devices> kept{};
  if (!kept[device]) {
    const OutsideCapture outside;
    cuda.check(cuda.retain_primary_context(&context, device), "create a CUDA context");
    kept[device] = true;
  }
  cuda.check(cuda.retain_primary_context(&context, device), "create a CUDA context");
  cuda.check(cuda.push_context(context), "switch to the device");
  pushed_ = true;
}

DeviceScope::~DeviceScope() {
  if (pushed_) {
    CUcontext context = nullptr;
    driver().pop_context(&context);
    driver().release_primary_context(device_);
  }
}

}  // namespace opforge::internal
