#pragma once

#include <cstddef>
#include <memory>

#include "opforge/error.hpp"

namespace opforge {

namespace internal {
class DeviceMemory;
}

/// Device memory, for programs that have no CUDA runtime. Ops take any other device pointer too.
class OPFORGE_API DeviceBuffer {
 public:
  /// The bytes are not initialised.
  explicit DeviceBuffer(std::size_t bytes, int device = 0);
  DeviceBuffer(DeviceBuffer&& other) noexcept;
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept;
  ~DeviceBuffer();

  template <typename T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(address());
  }

  /// Both wait for all work queued on the device, and then copy. CUDA ends with an error any
  /// graph capture that is under way there.
  void write(const void* source, std::size_t bytes, std::size_t offset = 0);
  void read(void* destination, std::size_t bytes, std::size_t offset = 0) const;

 private:
  [[nodiscard]] void* address() const;
  [[nodiscard]] const internal::DeviceMemory& memory() const;

  std::unique_ptr<internal::DeviceMemory> memory_;
};

}  // namespace opforge
