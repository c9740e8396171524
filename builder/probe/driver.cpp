#include "builder/probe/driver.hpp"

#include <algorithm>
#include <cstdlib>

#include "support/error.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"

#define OPFORGE_TEXT_OF(symbol) #symbol

namespace opforge::internal {
namespace {

constexpr const char* driver_name = "libcuda.so.1";

SharedLibrary open_library() {
  try {
    return SharedLibrary(driver_name);
  } catch (const Error& error) {
    fail(ErrorCode::no_device,
         "no NVIDIA driver was found on LD_LIBRARY_PATH or the system's library path ({}). Install "
         "driver 525 or later; in a container, pass --gpus all.",
         error.what());
  }
}

CudaVersion version_of(const SharedLibrary& library) {
  decltype(&cuDriverGetVersion) get_version = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  int number = 0;
  if (get_version(&number) != CUDA_SUCCESS || number == 0) {
    fail(ErrorCode::no_device,
         "{} is the CUDA toolkit's stub, not a driver. Take its folder off LD_LIBRARY_PATH, and "
         "install NVIDIA driver 525 or later.",
         module_of(reinterpret_cast<const void*>(get_version)).native());
  }
  return CudaVersion::from_number(number);
}

Driver open_driver() {
  const SharedLibrary library = open_library();
  Driver opened;
  try {
    opened.version = version_of(library);
    if (opened.version < oldest_cuda) {
      fail(ErrorCode::no_device,
           "the NVIDIA driver supports CUDA {}, and opforge needs {}. Install driver 525 or later.",
           opened.version.text(), oldest_cuda.text());
    }
#define OPFORGE_BIND(member, function) library.bind(opened.member, OPFORGE_TEXT_OF(function));
    OPFORGE_DRIVER_FUNCTIONS(OPFORGE_BIND)
#undef OPFORGE_BIND
  } catch (const Error& error) {
    if (error.code() == ErrorCode::no_device) {
      throw;
    }
    fail(ErrorCode::no_device, "{}. Install the NVIDIA driver again.", error.what());
  }
  return opened;
}

/// The driver's functions, with CUDA perhaps not started.
const Driver& opened_driver() {
  static const Driver opened = open_driver();
  return opened;
}

const Driver& start_cuda() {
  const Driver& cuda = opened_driver();
  const CUresult result = cuda.init(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    fail(ErrorCode::no_device, "the NVIDIA driver sees no GPU. {}",
         visible == nullptr
             ? "Check nvidia-smi; in a container, pass --gpus all."
             : formatted("Check CUDA_VISIBLE_DEVICES, which is {}.", quote(visible)));
  }
  if (result != CUDA_SUCCESS) {
    fail(ErrorCode::no_device,
         "the NVIDIA driver does not start: {}. Check that nvidia-smi works, and that this process "
         "was not forked from one that had started CUDA.",
         cuda.describe(result));
  }
  return cuda;
}

}  // namespace

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* explanation = nullptr;
  if (error_name(result, &name) != CUDA_SUCCESS ||
      error_string(result, &explanation) != CUDA_SUCCESS) {
    return formatted("CUDA error {}", static_cast<int>(result));
  }
  return formatted("{} ({})", explanation, name);
}

void Driver::fail_with(CUresult result, std::string_view action) const {
  fail(ErrorCode::driver, "cannot {}: {}", action, describe(result));
}

const Driver& driver() {
  static const Driver& started = start_cuda();
  return started;
}

bool cuda_is_started() {
  const auto is_driver = [](const Path& path) {
    return path.filename().native().starts_with("libcuda.so");
  };
  try {
    int count = 0;
    return std::ranges::any_of(loaded_libraries(), is_driver) &&
           opened_driver().device_count(&count) == CUDA_SUCCESS;
  } catch (const Error&) {
    return false;
  }
}

std::optional<CudaVersion> installed_driver_version() {
  try {
    return opened_driver().version;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> driver_problem() {
  try {
    opened_driver();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace opforge::internal
