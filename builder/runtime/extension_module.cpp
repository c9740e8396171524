#include "builder/runtime/extension_module.hpp"

#include <algorithm>

#include "builder/runtime/capture.hpp"
#include "builder/runtime/device_scope.hpp"
#include "builder/runtime/loaded_kernel.hpp"
#include "builder/service/record.hpp"
#include "support/error.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {

namespace {

const std::string& ptx_for(const DeviceUnit& unit, const Instance& instance, const Gpu& gpu) {
  const auto later = unit.images.upper_bound(gpu.sm);
  if (later == unit.images.begin()) {
    fail(ErrorCode::unsupported, "{}: {} was not built for compute capability {}", instance.place,
         instance.name, capability_text(gpu.sm));
  }
  return std::prev(later)->second;
}

}  // namespace

Artifact ExtensionModule::compile(const DeviceUnit& unit, const Variant& variant, const Gpu& gpu) {
  if (const auto& folder = resolver_.settings().record) {
    add_to_record(*folder, *unit.source, &variant);
  }
  Compiler compiler;
  return resolver_.resolve(*unit.source, variant, gpu, compiler).artifact;
}

ExtensionModule::Found ExtensionModule::find(const std::string& unit_id, const std::string& symbol,
                                             int device) {
  const auto unit = units_.get(
      unit_id, [&] { return std::make_shared<const DeviceUnit>(contents_.unit(unit_id)); });
  const auto instance = std::ranges::find(unit->instances.list, symbol, &Instance::symbol);
  if (instance == unit->instances.list.end()) {
    fail(ErrorCode::io, "{} does not list its own kernel {}", contents_.name(), symbol);
  }
  const bool is_clangs = instance->address.empty();
  const auto group = unit->group_of(*instance);
  const auto image =
      images_.get(formatted("{} {} {}", unit_id, is_clangs ? "" : group.front()->symbol, device),
                  [] { return std::make_shared<Image>(); });
  std::unique_lock lock(image->loading, std::defer_lock);
  for (Wait wait; !lock.try_lock();) {
    wait.sleep(std::chrono::milliseconds(1));
  }
  const Driver& cuda = driver();
  const std::string action = formatted("load {} of {}", instance->name, contents_.name());
  Artifact artifact;
  if (image->library == nullptr) {
    const Gpu gpu = describe_gpu(device);
    artifact = is_clangs ? Artifact{.target = {.format = Target::Format::ptx},
                                    .image = ptx_for(*unit, *instance, gpu)}
                         : compile(*unit, unit->variant_of(group), gpu);
  }
  const DeviceScope scope(device);
  const OutsideCapture outside;
  if (image->library == nullptr) {
    image->library = load_image(artifact, action);
    image->symbols = split(artifact.symbol, "\n");
  }
  const std::string& name =
      is_clangs ? symbol : image->symbols.at(std::ranges::find(group, &*instance) - group.begin());
  if (instance->is_variable) {
    CUdeviceptr address = 0;
    std::size_t bytes = 0;
    cuda.check(cuda.library_variable(&address, &bytes, image->library, name.c_str()), action);
    return {reinterpret_cast<void*>(address), bytes};  // NOLINT(performance-no-int-to-ptr)
  }
  CUkernel kernel = nullptr;
  cuda.check(cuda.library_kernel(&kernel, image->library, name.c_str()), action);
  // The driver loads lazily, and a capture may be under way when the kernel is launched.
  CUfunction function = nullptr;
  cuda.check(cuda.kernel_function(&function, kernel), action);
  return {kernel, 0};
}

}  // namespace opforge::internal
