#pragma once

#include <cstddef>
#include <span>

namespace opforge::internal {

/// An allocation on a device, for self-checks and for programs with no CUDA runtime. It may be
/// made and freed while a graph is being captured.
class DeviceMemory {
 public:
  DeviceMemory(std::size_t bytes, int device);
  DeviceMemory(std::span<const std::byte> contents, int device);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  [[nodiscard]] std::byte* data() const { return data_; }

  /// Both wait for the device's queued work first, which no capture survives.
  void write(const void* source, std::size_t bytes, std::size_t offset = 0) const;
  void read(void* destination, std::size_t bytes, std::size_t offset = 0) const;

 private:
  void check_range(const void* host, std::size_t bytes, std::size_t offset) const;

  std::byte* data_ = nullptr;
  std::size_t size_;
  int device_;
};

}  // namespace opforge::internal
