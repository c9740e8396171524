#include "opforge/device_buffer.hpp"

#include "builder/runtime/device_memory.hpp"

namespace opforge {

DeviceBuffer::DeviceBuffer(std::size_t bytes, int device)
    : memory_(std::make_unique<internal::DeviceMemory>(bytes, device)) {}

DeviceBuffer::DeviceBuffer(DeviceBuffer&& other) noexcept = default;
DeviceBuffer& DeviceBuffer::operator=(DeviceBuffer&& other) noexcept = default;
DeviceBuffer::~DeviceBuffer() = default;

void DeviceBuffer::write(const void* source, std::size_t bytes, std::size_t offset) {
  memory().write(source, bytes, offset);
}

void DeviceBuffer::read(void* destination, std::size_t bytes, std::size_t offset) const {
  memory().read(destination, bytes, offset);
}

void* DeviceBuffer::address() const {
  return memory().data();
}

const internal::DeviceMemory& DeviceBuffer::memory() const {
  if (!memory_) {
    throw Error(ErrorCode::invalid_argument, "the DeviceBuffer was moved from");
  }
  return *memory_;
}

}  // namespace opforge
