#include "builder/runtime/lazy_kernel.hpp"

#include <cstring>

#include "builder/runtime/placement.hpp"
#include "support/format.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

using SharedKernel = std::shared_ptr<const LoadedKernel>;

/// Built-in kernels are a finite set, so they stay loaded for the life of the process, and a CUDA
/// graph can outlive the object that launched into it. Never destroyed: CUDA may end first.
Memo<std::pair<std::string, int>, SharedKernel>& resident_kernels() {
  static auto* kernels = new Memo<std::pair<std::string, int>, SharedKernel>;
  return *kernels;
}

}  // namespace

void LazyKernel::launch(const Launch& config, detail::Arguments arguments) {
  Placement placement(config.device);
  // With one GPU there is nothing to find out, and each look-up would slow the launch.
  for (std::size_t index = 0; device_count() > 1 && index < arguments.count; ++index) {
    if (arguments.types[index].is_pointer) {
      const void* pointer = nullptr;
      std::memcpy(static_cast<void*>(&pointer), arguments.values[index], sizeof pointer);
      placement.add(pointer, {"argument ", index + 1, ""});
    }
  }
  on(placement.device(config.stream)).launch_erased(config, arguments);
}

const LoadedKernel& LazyKernel::load(int device) {
  const std::scoped_lock lock(loading_);
  if (const LoadedKernel* kernel = by_device_[device]) {
    return *kernel;
  }
  Compiler compiler(Compiler::Isolation::users_sources);
  Resolved resolved = resolver_->resolve(*op_, variant_, describe_gpu(device), compiler);
  const std::string name = formatted("{} {}", op_->name(), variant_.name);
  if (!resolved.fallback_reason.empty()) {
    log_debug("{} falls back to {}: {}", name, resolved.artifact.target.name(),
              resolved.fallback_reason);
  }
  const std::pair identity(resolved.artifact.request_key + resolved.artifact.nvrtc_identity,
                           device);
  const auto load_it = [&] {
    return std::make_shared<const LoadedKernel>(std::move(resolved.artifact), name, device);
  };
  loaded_.push_back(op_->is_builtin() ? resident_kernels().get(identity, load_it) : load_it());
  by_device_[device].store(loaded_.back().get(), std::memory_order_release);
  return *loaded_.back();
}

}  // namespace opforge::internal
