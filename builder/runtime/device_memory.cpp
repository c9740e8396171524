#include "builder/runtime/device_memory.hpp"

#include <algorithm>
#include <bit>

#include "builder/probe/driver.hpp"
#include "builder/runtime/capture.hpp"
#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

void finish_queued_work() {
  driver().check(driver().synchronize_context(), "finish the GPU's queued work");
}

}  // namespace

DeviceMemory::DeviceMemory(std::size_t bytes, int device) : size_(bytes), device_(device) {
  GraphResource::collect();
  const DeviceScope scope(device);
  const OutsideCapture outside;
  CUdeviceptr address = 0;
  driver().check(driver().allocate(&address, std::max<std::size_t>(bytes, 1)),
                 formatted("allocate {} on device {}", format_size(bytes), device));
  data_ = std::bit_cast<std::byte*>(address);
}

DeviceMemory::DeviceMemory(std::span<const std::byte> contents, int device)
    : DeviceMemory(contents.size(), device) {
  if (!contents.empty()) {
    const DeviceScope scope(device);
    copy_outside_capture(std::bit_cast<CUdeviceptr>(data_),
                         std::bit_cast<CUdeviceptr>(contents.data()), size_, "copy to the GPU");
  }
}

DeviceMemory::~DeviceMemory() {
  const OutsideCapture outside;
  driver().free(std::bit_cast<CUdeviceptr>(data_));
}

void DeviceMemory::write(const void* source, std::size_t bytes, std::size_t offset) const {
  check_range(source, bytes, offset);
  const DeviceScope scope(device_);
  finish_queued_work();
  driver().check(driver().copy_to_device(std::bit_cast<CUdeviceptr>(data_ + offset), source, bytes),
                 "copy to the GPU");
  // The copy may return while its last bytes are on their way, and other streams would not wait.
  finish_queued_work();
}

void DeviceMemory::read(void* destination, std::size_t bytes, std::size_t offset) const {
  check_range(destination, bytes, offset);
  const DeviceScope scope(device_);
  finish_queued_work();
  driver().check(
      driver().copy_to_host(destination, std::bit_cast<CUdeviceptr>(data_ + offset), bytes),
      "copy from the GPU");
}

void DeviceMemory::check_range(const void* host, std::size_t bytes, std::size_t offset) const {
  if (offset > size_ || bytes > size_ - offset) {
    fail(ErrorCode::invalid_argument, "cannot copy {} bytes at offset {} of a buffer of {} bytes",
         bytes, offset, size_);
  }
  if (host == nullptr && bytes > 0) {
    fail(ErrorCode::invalid_argument, "cannot copy {} bytes: the host pointer is null", bytes);
  }
}

}  // namespace opforge::internal
