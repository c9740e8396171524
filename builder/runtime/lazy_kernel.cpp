#include "builder/runtime/lazy_kernel.hpp"

#include <algorithm>
#include <cstring>
#include <forward_list>
#include <variant>

#include "builder/runtime/conversion.hpp"
#include "builder/runtime/placement.hpp"
#include "builder/service/record.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/parallel.hpp"
#include "support/waiting.hpp"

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

void LazyKernel::load_together(std::span<LazyKernel* const> kernels, int device) {
  std::vector<LazyKernel*> missing;
  std::ranges::copy_if(kernels, std::back_inserter(missing), [&](const LazyKernel* kernel) {
    return kernel->by_device_[device] == nullptr;
  });
  if (!missing.empty()) {
    parallel_for<std::monostate>(
        missing.size(), missing.size(),
        [&](std::size_t index, std::monostate& /*state*/) { missing[index]->load(device); });
  }
}

void LazyKernel::launch(const Launch& config, detail::Arguments arguments) {
  launch_on(arguments.types == nullptr ? config.device : device_for(config, arguments), config,
            arguments);
}

void LazyKernel::launch_on(int device, const Launch& config, detail::Arguments arguments) {
  on(device).launch_erased(config, arguments);
  share_with_graph(config.stream);
}

int LazyKernel::device_for(const Launch& config, detail::Arguments arguments) {
  try {
    return place(config, arguments, {});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument || config.device != infer_device) {
      throw;
    }
    // Only a loaded kernel knows its parameters' names.
    return place(config, arguments, on(current_device().value_or(0)).artifact().parameters);
  }
}

int LazyKernel::place(const Launch& config, detail::Arguments arguments,
                      const Slots& parameters) const {
  // With one GPU, what the driver has said of an allocation may as well serve the next launch.
  thread_local Placement lasting(infer_device);
  std::optional<Placement> own;
  Placement& placement =
      config.device == infer_device && device_count() == 1 ? lasting : own.emplace(config.device);
  std::forward_list<std::string> names;
  for (std::size_t index = 0; index < arguments.count; ++index) {
    const auto& type = arguments.types[index];
    if (!type.is_pointer && !type.may_be_address) {
      continue;
    }
    const char* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), arguments.values[index], sizeof pointer);
    const PointerName name =
        parameters.empty()
            ? PointerName{"argument ", index + 1, ""}
            : PointerName{names.emplace_front(parameter_text(parameters, index)).c_str()};
    // A pointer may be the end of its array.
    if (!placement.add(pointer, name) && type.is_pointer && !placement.add(pointer - 1, name)) {
      fail(ErrorCode::invalid_argument,
           "cannot launch {} {}: {} points to the CPU's memory, and must point to a GPU's",
           op_->name(), variant_.name, name.text());
    }
  }
  return placement.device(config.stream);
}

Resolved LazyKernel::resolve(int device) const {
  const auto record = [&] {
    if (const auto& folder = resolver_->settings().record) {
      add_to_record(*folder, *op_, &variant_);
    }
  };
  Compiler compiler(Compiler::Isolation::users_sources);
  const Gpu gpu = describe_gpu(device);
  try {
    Resolved resolved = resolver_->resolve(*op_, variant_, gpu, compiler);
    record();
    return resolved;
  } catch (const Error& error) {
    // One that does not compile would fail the whole bundle.
    if (error.code() == ErrorCode::jit_disabled || error.code() == ErrorCode::no_compiler) {
      record();
      resolver_->note_refusal(*op_, variant_, gpu, compiler);
    }
    throw;
  }
}

const LoadedKernel& LazyKernel::load(int device) {
  std::unique_lock lock(loading_, std::defer_lock);
  // Another thread may be compiling it, and Ctrl-C must end this wait too.
  for (Wait wait; !lock.try_lock();) {
    wait.sleep(std::chrono::milliseconds(1));
  }
  if (const LoadedKernel* kernel = by_device_[device]) {
    return *kernel;
  }
  Resolved resolved = resolve(device);
  const std::string name = formatted("{} {}", op_->name(), variant_.name);
  if (!resolved.fallback_reason.empty()) {
    log_debug("{} falls back to {}: {}", name, resolved.artifact.target.name(),
              resolved.fallback_reason);
  }
  const std::pair identity(resolved.artifact.request_key + resolved.artifact.nvrtc_identity,
                           device);
  const auto load_it = [&] {
    auto kernel = std::make_shared<LoadedKernel>(std::move(resolved.artifact), name, device);
    if (!kernel->artifact().variables.empty()) {
      variables_->attach(kernel);
    }
    return kernel;
  };
  loaded_.push_back(op_->is_builtin() ? resident_kernels().get(identity, load_it) : load_it());
  by_device_[device].store(loaded_.back().get(), std::memory_order_release);
  return *loaded_.back();
}

}  // namespace opforge::internal
