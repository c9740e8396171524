#include "builder/runtime/loaded_kernel.hpp"

#include <alloca.h>

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "builder/runtime/capture.hpp"
#include "builder/runtime/conversion.hpp"
#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t largest_extent = std::numeric_limits<int>::max();
constexpr int first_sm_with_clusters = 90;
constexpr int largest_portable_cluster = 8;

bool is_several(const Dim3& extent) {
  return extent.x > 1 || extent.y > 1 || extent.z > 1;
}

bool in_range(const Dim3& extent) {
  const auto fits = [](std::int64_t value) { return value >= 1 && value <= largest_extent; };
  return fits(extent.x) && fits(extent.y) && fits(extent.z);
}

std::string text_of(const Dim3& extent) {
  return formatted("{} x {} x {}", extent.x, extent.y, extent.z);
}

}  // namespace

CUlibrary load_image(const Artifact& artifact, std::string_view action) {
  // The driver keeps the lines of PTX only if it is asked to.
  const bool has_lines =
      artifact.target.is_ptx() && artifact.image.find("\t.loc\t") != std::string::npos;
  CUjit_option option = CU_JIT_GENERATE_LINE_INFO;
  void* value = std::bit_cast<void*>(std::uintptr_t{1});
  CUlibrary library = nullptr;
  driver().check(driver().load_library(&library, artifact.image.c_str(), &option, &value,
                                       has_lines ? 1 : 0, nullptr, nullptr, 0),
                 action);
  return library;
}

LoadedKernel::LoadedKernel(Artifact artifact, std::string name, int device)
    : artifact_(std::move(artifact)), name_(std::move(name)), device_(device) {
  GraphResource::collect();
  const DeviceScope scope(device);
  const OutsideCapture outside;
  const std::string action = formatted(
      "load {} ({} from NVRTC {}) on device {}, whose driver supports CUDA {}", name_,
      artifact_.target.name(), artifact_.nvrtc_version.text(), device, driver_.version.text());
  library_.reset(load_image(artifact_, action));
  std::string().swap(artifact_.image);
  driver_.check(driver_.library_kernel(&kernel_, library_.get(), artifact_.symbol.c_str()), action);
  // The driver loads lazily. This makes it do so now, so that a failure precedes any launch.
  CUfunction function = nullptr;
  driver_.check(driver_.kernel_function(&function, kernel_), action);
}

void LoadedKernel::Unload::operator()(CUlibrary library) const {
  const OutsideCapture outside;
  driver().unload_library(library);
}

CUfunction LoadedKernel::function() const {
  const DeviceScope scope(device_);
  const OutsideCapture outside;
  CUfunction found = nullptr;
  driver_.check(driver_.kernel_function(&found, kernel_), "get the handle of " + name_);
  return found;
}

CUdeviceptr LoadedKernel::address_of(const DeviceVariable& variable) const {
  const OutsideCapture outside;
  CUdeviceptr address = 0;
  driver_.check(
      driver_.library_variable(&address, nullptr, library_.get(), variable.symbol.c_str()),
      formatted("find the variable '{}' of {}", variable.slot.name, name_));
  return address;
}

void LoadedKernel::launch_erased(const Launch& config, detail::Arguments arguments) const {
  check_count(arguments.count);
  if (arguments.types == nullptr) {
    queue(config, arguments.values);
  } else if (artifact_.parameters.empty()) {
    check_sizes(arguments);
    queue(config, arguments.values);
  } else {
    convert_and_queue(config, arguments);
  }
}

void LoadedKernel::check_count(std::size_t count) const {
  const Slots& parameters = artifact_.parameters;
  if (count != artifact_.parameter_sizes.size()) [[unlikely]] {
    fail(ErrorCode::invalid_argument, "cannot launch {}: it takes {} arguments{}, and was given {}",
         name_, artifact_.parameter_sizes.size(),
         parameters.empty() ? "" : " " + parameters_text(parameters), count);
  }
}

void LoadedKernel::check_sizes(detail::Arguments arguments) const {
  const auto& sizes = artifact_.parameter_sizes;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    if (arguments.types[index].size != sizes[index]) [[unlikely]] {
      fail(ErrorCode::invalid_argument,
           "cannot launch {}: argument {} has {} bytes, and the kernel takes {}. Cast it to the "
           "parameter's type.",
           name_, index + 1, arguments.types[index].size, sizes[index]);
    }
  }
}

void LoadedKernel::convert_and_queue(const Launch& config, detail::Arguments arguments) const {
  // Only numbers and pointers change, and each fits in a word.
  auto** values = static_cast<const void**>(alloca(arguments.count * sizeof(void*)));
  auto* words = static_cast<std::uint64_t*>(alloca(arguments.count * sizeof(std::uint64_t)));
  for (std::size_t index = 0; index < arguments.count; ++index) {
    const Slot& parameter = artifact_.parameters[index];
    const ArgumentType& given = arguments.types[index];
    const bool fits_word = parameter.size <= sizeof(std::uint64_t);
    values[index] = fits_word ? &words[index] : arguments.values[index];
    const Misfit misfit =
        convert(parameter, given, arguments.values[index], fits_word ? &words[index] : nullptr);
    if (!misfit.reason.empty()) [[unlikely]] {
      fail(ErrorCode::invalid_argument, "cannot launch {}: {} {}", name_,
           parameter_text(artifact_.parameters, index), misfit.reason);
    }
  }
  queue(config, values);
}

bool LoadedKernel::can_start_early() const {
  // Code for an older target does not wait, and an older driver's graphs have no such edge.
  return artifact_.target.sm >= 90 && driver_.version >= CudaVersion{12, 3};
}

void LoadedKernel::queue(const Launch& config, const void* const* values, bool early) const {
  const auto& [grid, block, shared_bytes, stream, device, cluster, cooperative] = config;
  if (!in_range(grid) || !in_range(block) || !in_range(cluster)) [[unlikely]] {
    refuse(config, formatted("each extent must be from 1 to {}", largest_extent));
  }
  const DeviceScope scope(device_);
  if (shared_bytes > allowed_shared_bytes_.load(std::memory_order_acquire)) [[unlikely]] {
    allow_shared_bytes(shared_bytes);
  }
  for (const Loan& loan : loans_) {
    driver_.check(driver_.queue_copy(loan.own, loan.home, loan.size, stream), "copy a variable");
  }
  const CUresult result =
      early || cooperative || is_several(cluster)
          ? queue_with_attributes(config, values, early)
          : driver_.launch(reinterpret_cast<CUfunction>(kernel_), grid.x, grid.y, grid.z, block.x,
                           block.y, block.z, shared_bytes, stream, const_cast<void**>(values),
                           nullptr);
  if (result != CUDA_SUCCESS) [[unlikely]] {
    explain(config, result);
  }
  for (const Loan& loan : loans_) {
    driver_.check(driver_.queue_copy(loan.home, loan.own, loan.size, stream), "copy a variable");
  }
}

CUresult LoadedKernel::queue_with_attributes(const Launch& config, const void* const* values,
                                             bool early) const {
  const auto& [grid, block, shared_bytes, stream, device, cluster, cooperative] = config;
  const auto narrow = [](std::int64_t extent) { return static_cast<unsigned>(extent); };
  std::array<CUlaunchAttribute, 3> attributes{};
  unsigned count = 0;
  if (is_several(cluster)) {
    if (artifact_.target.sm < first_sm_with_clusters) {
      refuse(config,
             formatted("clusters need sm_90, and its code is for {}", artifact_.target.name()));
    }
    if (static_cast<double>(cluster.x * cluster.y) * cluster.z > largest_portable_cluster) {
      driver_.set_kernel_attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, kernel_,
                                   device_);
    }
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {narrow(cluster.x), narrow(cluster.y),
                                            narrow(cluster.z)};
  }
  if (cooperative) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[count++].value.cooperative = 1;
  }
  if (early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig whole{narrow(grid.x),
                             narrow(grid.y),
                             narrow(grid.z),
                             narrow(block.x),
                             narrow(block.y),
                             narrow(block.z),
                             static_cast<unsigned>(shared_bytes),
                             stream,
                             attributes.data(),
                             count};
  return driver_.launch_with_attributes(&whole, reinterpret_cast<CUfunction>(kernel_),
                                        const_cast<void**>(values), nullptr);
}

void LoadedKernel::explain(const Launch& config, CUresult result) const {
  const std::string cause = driver_.describe(result);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) {
    refuse(config,
           formatted("{}. The grid must be a whole number of clusters, each of up to 8 "
                     "blocks (16 on an H100), and as its __cluster_dims__ say if it has any",
                     cause));
  }
  if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
    refuse(config, cause + ". All the blocks must fit on the GPU at once");
  }
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) {
    refuse(config,
           formatted("{}. The kernel takes blocks of up to {} threads, as far as its {} "
                     "registers a thread allow, and a grid's y and z go up to 65535",
                     cause, artifact_.max_threads > 0 ? artifact_.max_threads : largest_block,
                     artifact_.registers));
  }
  fail(ErrorCode::driver, "cannot launch {}: {}", name_, cause);
}

void LoadedKernel::allow_shared_bytes(std::size_t bytes) const {
  const std::scoped_lock lock(attribute_mutex_);
  if (bytes <= allowed_shared_bytes_) {
    return;
  }
  if (bytes > largest_extent ||
      driver_.set_kernel_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   static_cast<int>(bytes), kernel_, device_) != CUDA_SUCCESS) {
    fail(ErrorCode::invalid_argument,
         "cannot launch {} with {} bytes of dynamic shared memory: device {} gives a block {} in "
         "all",
         name_, bytes, device_, shared_bytes_of(device_));
  }
  allowed_shared_bytes_ = bytes;
}

void LoadedKernel::refuse(const Launch& config, const std::string& cause) const {
  fail(ErrorCode::invalid_argument, "cannot launch {} with grid {}{} and block {}: {}.", name_,
       text_of(config.grid),
       is_several(config.cluster) ? ", cluster " + text_of(config.cluster) : "",
       text_of(config.block), cause);
}

}  // namespace opforge::internal
