#pragma once

#include <memory>
#include <string>
#include <vector>

#include "opforge/detail/arguments.hpp"
#include "opforge/error.hpp"
#include "opforge/launch.hpp"

namespace opforge {

namespace internal {
class LazyKernel;
}
namespace detail {
struct Access;
}

struct Parameter {
  /// Empty where the source gives none, or there is no inspector to read it.
  std::string name;
  /// Such as `const float*`, with template arguments filled in and aliases resolved.
  std::string type;
};

/// The code that a kernel has on one device.
struct KernelInfo {
  /// Such as `sm_90` for a cubin or `compute_80` for PTX.
  std::string target;
  /// The kernel's `__launch_bounds__`; 0 if it has none.
  int max_threads = 0;
  /// For each thread. Both are 0 for PTX, which the driver assembles.
  int registers = 0;
  int spill_bytes = 0;
  /// Of a user's kernel.
  std::vector<Parameter> parameters{};
};

/// One variant of an op's kernel, for any device. Copies share it, and so may threads.
///
/// A string's kernel is unloaded with its last handle; a file's or a folder's, once its Builder and
/// its Op are gone too. A CUDA graph that captured a `launch` keeps the kernel too.
class OPFORGE_API Kernel {
 public:
  /// Queues the kernel and returns. The first launch on a device finds or compiles the code for it.
  /// Throws `invalid_argument`, with nothing queued, unless the arguments suit the kernel's
  /// parameters. Numbers are converted where they fit.
  template <typename... Args>
  void launch(const Launch& config, const Args&... arguments) const {
    detail::with_arguments([&](detail::Arguments view) { launch_erased(config, view); },
                           arguments...);
  }

  /// Does now what the first launch on `device` would: finds or compiles the code, and loads it.
  KernelInfo prepare(int device = infer_device) const;  // NOLINT(modernize-use-nodiscard)

  /// The `CUfunction`, for the driver's own calls. It is valid for as long as the kernel is loaded.
  [[nodiscard]] CUfunc_st* handle(int device = infer_device) const;

 private:
  friend class Op;
  friend struct detail::Access;
  explicit Kernel(std::shared_ptr<internal::LazyKernel> kernel) : kernel_(std::move(kernel)) {}
  void launch_erased(const Launch& config, detail::Arguments arguments) const;

  std::shared_ptr<internal::LazyKernel> kernel_;
};

}  // namespace opforge
