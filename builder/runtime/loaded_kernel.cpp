#include "builder/runtime/loaded_kernel.hpp"

#include <limits>
#include <utility>

#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t largest_extent = std::numeric_limits<int>::max();
constexpr int largest_block = 1024;

bool in_range(const Dim3& extent) {
  const auto fits = [](std::int64_t value) { return value >= 1 && value <= largest_extent; };
  return fits(extent.x) && fits(extent.y) && fits(extent.z);
}

std::string text_of(const Dim3& extent) {
  return formatted("{} x {} x {}", extent.x, extent.y, extent.z);
}

}  // namespace

LoadedKernel::LoadedKernel(Artifact artifact, std::string name, int device)
    : artifact_(std::move(artifact)), name_(std::move(name)), device_(device) {
  const DeviceScope scope(device);
  const std::string image = std::exchange(artifact_.image, "");
  const std::string action = formatted(
      "load {} ({} from NVRTC {}) on device {}, whose driver supports CUDA {}", name_,
      artifact_.target.name(), artifact_.nvrtc_version.text(), device, driver_.version.text());
  CUlibrary library = nullptr;
  driver_.check(
      driver_.load_library(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      action);
  library_.reset(library);
  driver_.check(driver_.library_kernel(&kernel_, library, artifact_.symbol.c_str()), action);
  // The driver loads lazily. This makes it do so now, so that a failure precedes any launch.
  CUfunction function = nullptr;
  driver_.check(driver_.kernel_function(&function, kernel_), action);
}

void LoadedKernel::launch_erased(const Launch& config, detail::Arguments arguments) const {
  check_arguments(arguments);
  if (!in_range(config.grid) || !in_range(config.block)) [[unlikely]] {
    refuse(config, formatted("each extent must be from 1 to {}", largest_extent));
  }
  const DeviceScope scope(device_);
  if (config.shared_bytes > allowed_shared_bytes_.load(std::memory_order_acquire)) [[unlikely]] {
    allow_shared_bytes(config.shared_bytes);
  }
  const auto& [grid, block, shared_bytes, stream, device] = config;
  const CUresult result = driver_.launch(reinterpret_cast<CUfunction>(kernel_), grid.x, grid.y,
                                         grid.z, block.x, block.y, block.z, shared_bytes, stream,
                                         const_cast<void**>(arguments.values), nullptr);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
      [[unlikely]] {
    refuse(config, formatted("{}. The kernel takes blocks of up to {} threads, as far as its {} "
                             "registers a thread allow, and a grid's y and z go up to 65535",
                             driver_.describe(result),
                             artifact_.max_threads > 0 ? artifact_.max_threads : largest_block,
                             artifact_.registers));
  }
  if (result != CUDA_SUCCESS) [[unlikely]] {
    driver_.check(result, "launch " + name_);
  }
}

void LoadedKernel::check_arguments(detail::Arguments arguments) const {
  const auto& sizes = artifact_.parameter_sizes;
  if (arguments.count != sizes.size()) [[unlikely]] {
    fail(ErrorCode::invalid_argument, "cannot launch {}: it takes {} arguments, and was given {}",
         name_, sizes.size(), arguments.count);
  }
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    if (arguments.types[index].size != sizes[index]) [[unlikely]] {
      fail(ErrorCode::invalid_argument,
           "cannot launch {}: argument {} has {} bytes, and the kernel takes {}. Cast it to the "
           "parameter's type.",
           name_, index + 1, arguments.types[index].size, sizes[index]);
    }
  }
}

void LoadedKernel::allow_shared_bytes(std::size_t bytes) const {
  const std::scoped_lock lock(attribute_mutex_);
  if (bytes <= allowed_shared_bytes_) {
    return;
  }
  if (bytes > largest_extent ||
      driver_.set_kernel_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   static_cast<int>(bytes), kernel_, device_) != CUDA_SUCCESS) {
    int limit = 0;
    driver_.device_attribute(&limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                             device_);
    fail(ErrorCode::invalid_argument,
         "cannot launch {} with {} bytes of dynamic shared memory: device {} gives a block {} in "
         "all",
         name_, bytes, device_, limit);
  }
  allowed_shared_bytes_ = bytes;
}

void LoadedKernel::refuse(const Launch& config, const std::string& cause) const {
  fail(ErrorCode::invalid_argument, "cannot launch {} with grid {} and block {}: {}.", name_,
       text_of(config.grid), text_of(config.block), cause);
}

}  // namespace opforge::internal
