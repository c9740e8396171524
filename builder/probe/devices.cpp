#include "builder/probe/devices.hpp"

#include <array>

#include "builder/probe/driver.hpp"
#include "builder/probe/helper.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Starting CUDA takes seconds for each GPU where the driver is not kept loaded.
constexpr std::chrono::seconds listing_limit(60);

}  // namespace

Gpu describe_gpu(int ordinal) {
  const Driver& cuda = driver();
  const std::string action = formatted("examine GPU {}", ordinal);
  int major = 0;
  int minor = 0;
  std::array<char, 256> name{};
  std::size_t memory = 0;
  cuda.check(cuda.device_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal),
             action);
  cuda.check(cuda.device_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal),
             action);
  cuda.check(cuda.device_name(name.data(), name.size() - 1, ordinal), action);
  cuda.check(cuda.device_memory(&memory, ordinal), action);
  return {.sm = 10 * major + minor,
          .driver = cuda.version,
          .name = name.data(),
          .memory_bytes = memory};
}

// The answer is the driver's version, the problem, then each GPU's sm, name and memory.
Strings answer_list_gpus() {
  Strings answer = {std::to_string(installed_driver_version().value_or(CudaVersion{}).number()),
                    ""};
  try {
    int count = 0;
    driver().check(driver().device_count(&count), "count the GPUs");
    if (count == 0) {
      fail(ErrorCode::no_device, "the NVIDIA driver sees no GPU. Check nvidia-smi.");
    }
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      const Gpu gpu = describe_gpu(ordinal);
      answer.insert(answer.end(),
                    {std::to_string(gpu.sm), gpu.name, std::to_string(gpu.memory_bytes)});
    }
  } catch (const Error& error) {
    return {answer[0], error.what()};
  }
  return answer;
}

GpuList list_gpus() {
  Strings answer;
  try {
    answer = cuda_is_started() ? answer_list_gpus() : Helper().ask("gpus", {}, listing_limit);
  } catch (const Error& error) {
    return {.problem = formatted(
                "cannot list the GPUs: {}. Check nvidia-smi and opforge's install.", error.what())};
  }
  const auto number = [&](std::size_t at) { return parse_integer(answer.at(at)).value_or(0); };
  GpuList list{.problem = answer.at(1)};
  if (number(0) != 0) {
    list.driver = CudaVersion::from_number(number(0));
  }
  for (std::size_t at = 2; at < answer.size(); at += 3) {
    list.gpus.push_back({.sm = static_cast<int>(number(at)),
                         .driver = list.driver,
                         .name = answer.at(at + 1),
                         .memory_bytes = static_cast<std::uint64_t>(number(at + 2))});
  }
  return list;
}

}  // namespace opforge::internal
