#pragma once

#include <cstddef>
#include <optional>

namespace opforge::internal {

/// The most GPUs that one process can use.
inline constexpr int most_devices = 64;

/// The number of visible GPUs. Starts CUDA.
int device_count();

/// The device of the thread's current context, if it has one.
std::optional<int> current_device();

int multiprocessors_of(int device);
/// The most shared memory that a block can have.
std::size_t shared_bytes_of(int device);
std::size_t l2_bytes_of(int device);

/// Throws unless `device` is the ordinal of a visible GPU.
void check_device(int device);

/// Makes a context of `device` current while it lives. The caller's own is kept if it is on that
/// device; otherwise it is the primary context, which the CUDA runtime and PyTorch use too.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int device_;
  bool pushed_ = false;
};

}  // namespace opforge::internal
