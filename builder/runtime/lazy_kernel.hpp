#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "builder/runtime/capture.hpp"
#include "builder/runtime/device_scope.hpp"
#include "builder/runtime/variables.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// One variant for any device: resolved and loaded for each on first use. Threads may share it.
class LazyKernel : public GraphResource {
 public:
  LazyKernel(std::shared_ptr<Resolver> resolver, std::shared_ptr<const OpSource> op,
             Variant variant, std::shared_ptr<Variables> variables)
      : resolver_(std::move(resolver)),
        op_(std::move(op)),
        variant_(std::move(variant)),
        variables_(std::move(variables)) {}

  [[nodiscard]] const std::string& name() const { return variant_.name; }

  /// After the first call for a device, this is one atomic load. `device` must be a valid ordinal.
  const LoadedKernel& on(int device) {
    const LoadedKernel* kernel = by_device_[device].load(std::memory_order_acquire);
    return kernel != nullptr ? *kernel : load(device);
  }

  /// Those that the device does not have yet are compiled side by side.
  static void load_together(std::span<LazyKernel* const> kernels, int device);

  /// Launches on the device that `config` names or the arguments imply. With arguments that are
  /// checked already, `config` must name a valid one. A graph that captures the launch keeps
  /// the kernel and its variables.
  void launch(const Launch& config, detail::Arguments arguments);
  /// That device, for arguments that are not checked yet.
  int device_for(const Launch& config, detail::Arguments arguments);
  /// The same as `launch`, where the device is known.
  void launch_on(int device, const Launch& config, detail::Arguments arguments);

 private:
  [[nodiscard]] Resolved resolve(int device) const;
  const LoadedKernel& load(int device);
  /// `parameters` names the arguments in an error; it may be empty.
  [[nodiscard]] int place(const Launch& config, detail::Arguments arguments,
                          const Slots& parameters) const;

  std::shared_ptr<Resolver> resolver_;
  std::shared_ptr<const OpSource> op_;
  Variant variant_;
  std::shared_ptr<Variables> variables_;
  std::array<std::atomic<const LoadedKernel*>, most_devices> by_device_{};
  std::mutex loading_;
  std::vector<std::shared_ptr<const LoadedKernel>> loaded_;
};

}  // namespace opforge::internal
