#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "builder/compile/artifact.hpp"
#include "builder/probe/driver.hpp"
#include "opforge/detail/arguments.hpp"
#include "opforge/launch.hpp"

namespace opforge::internal {

/// Throws "cannot <action>".
CUlibrary load_image(const Artifact& artifact, std::string_view action);

/// An artifact that the driver has loaded for one device, in whichever of its contexts.
class LoadedKernel {
 public:
  /// `name` is for errors.
  LoadedKernel(Artifact artifact, std::string name, int device);

  /// Without its image. Launchers take the code path from this, never from the device.
  [[nodiscard]] const Artifact& artifact() const { return artifact_; }

  [[nodiscard]] int device() const { return device_; }
  /// For the device's current context, or else its primary one.
  [[nodiscard]] CUfunction function() const;

  /// A variable of this image whose value lives in another; see Variables.
  struct Loan {
    CUdeviceptr own;
    CUdeviceptr home;
    std::size_t size;
  };
  void borrow(const Loan& loan) { loans_.push_back(loan); }
  /// A context of the device must be current.
  [[nodiscard]] CUdeviceptr address_of(const DeviceVariable& variable) const;

  /// Throws unless it takes so many arguments.
  void check_count(std::size_t count) const;
  /// Checks and queues. `config.device` is not looked at.
  void launch_erased(const Launch& config, detail::Arguments arguments) const;

  template <typename... Args>
  void launch(const Launch& config, const Args&... arguments) const {
    detail::with_arguments([&](detail::Arguments view) { launch_erased(config, view); },
                           arguments...);
  }

  /// Where it can, lets the kernel be set up while the one before it ends, which saves about 1 us.
  /// The kernel must call `wait_for_earlier_work`, and take this one argument, which is not
  /// checked.
  template <typename Argument>
  void launch_early(const Launch& config, const Argument& argument) const {
    const void* value = &argument;
    queue(config, &value, can_start_early());
  }

 private:
  struct Unload {
    void operator()(CUlibrary library) const;
  };

  void check_sizes(detail::Arguments arguments) const;
  void convert_and_queue(const Launch& config, detail::Arguments arguments) const;
  [[nodiscard]] bool can_start_early() const;
  void queue(const Launch& config, const void* const* values, bool early = false) const;
  CUresult queue_with_attributes(const Launch& config, const void* const* values, bool early) const;
  void allow_shared_bytes(std::size_t bytes) const;
  [[noreturn]] void explain(const Launch& config, CUresult result) const;
  [[noreturn]] void refuse(const Launch& config, const std::string& cause) const;

  const Driver& driver_ = driver();
  Artifact artifact_;
  std::string name_;
  int device_;
  std::unique_ptr<CUlib_st, Unload> library_;
  CUkernel kernel_ = nullptr;
  std::vector<Loan> loans_;
  mutable std::atomic<std::size_t> allowed_shared_bytes_ = 0;
  mutable std::mutex attribute_mutex_;
};

}  // namespace opforge::internal
