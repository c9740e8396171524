#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "builder/runtime/loaded_kernel.hpp"

namespace opforge::internal {

/// Makes one source's `__device__` and `__constant__` variables act as one, although each kernel is
/// an image of its own with a copy of those that it uses.
///
/// On each device, the first image to have a variable is its home. A write goes to every copy that
/// kernels only read. A kernel that may write to one, and is not its home, has it copied in before
/// each launch and out after it, on the launch's stream. Threads may share this.
class Variables {
 public:
  /// Call it before the kernel's first launch.
  void attach(const std::shared_ptr<LoadedKernel>& kernel);

  /// Both wait for the device's queued work. The memory may be the host's or a GPU's.
  void write(const std::string& name, int device, const void* source, std::size_t bytes);
  /// False if no kernel that has the variable is loaded, and it has not been written either.
  bool read(const std::string& name, int device, void* destination, std::size_t bytes);

  struct Region {
    CUdeviceptr address;
    std::size_t size;
  };
  /// For a kernel that is only tried. Its own copies get the present values, and nothing that it
  /// does to them lasts. Returns those that it may write to.
  std::vector<Region> copy_into(const LoadedKernel& kernel);

 private:
  struct Variable {
    std::shared_ptr<const LoadedKernel> home;
    CUdeviceptr address = 0;
    std::size_t size = 0;
    bool is_written = false;
    std::vector<std::pair<std::weak_ptr<const LoadedKernel>, CUdeviceptr>> copies;
    /// What was written while it had no home.
    std::string early;
  };

  std::mutex mutex_;
  std::map<std::pair<std::string, int>, Variable> variables_;
};

/// Throws if a variable of `size` bytes cannot hold `bytes`.
void check_fits(const std::string& name, std::size_t size, std::size_t bytes);

}  // namespace opforge::internal
