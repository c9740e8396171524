#pragma once

#include <memory>
#include <string>

#include "opforge/error.hpp"
#include "opforge/launch.hpp"

namespace opforge {

namespace internal {
class LazyKernel;
}

/// The code that a kernel has on one device.
struct KernelInfo {
  /// Such as `sm_90` for a cubin or `compute_80` for PTX.
  std::string target;
  /// The kernel's `__launch_bounds__`; 0 if it has none.
  int max_threads = 0;
  /// For each thread. Both are 0 for PTX, which the driver assembles.
  int registers = 0;
  int spill_bytes = 0;
};

/// One variant of an op's kernel, for any device. Copies share it, and so may threads.
///
/// A user's kernel is unloaded when its Builder and every handle to it are gone, so keep one for as
/// long as a CUDA graph that holds the kernel may run.
class OPFORGE_API Kernel {
 public:
  /// Queues the kernel and returns. The first launch on a device finds or compiles the code for it.
  /// Throws `invalid_argument`, with nothing queued, unless the arguments match the kernel's
  /// parameters in count and size.
  template <typename... Args>
  void launch(const Launch& config, const Args&... arguments) const {
    detail::with_arguments([&](detail::Arguments view) { launch_erased(config, view); },
                           arguments...);
  }

  /// Does now what the first launch on `device` would: finds or compiles the code, and loads it.
  KernelInfo prepare(int device = infer_device) const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class Op;
  explicit Kernel(std::shared_ptr<internal::LazyKernel> kernel) : kernel_(std::move(kernel)) {}
  void launch_erased(const Launch& config, detail::Arguments arguments) const;

  std::shared_ptr<internal::LazyKernel> kernel_;
};

}  // namespace opforge
