#include "ops/fused_adam/validation.hpp"

#include <array>
#include <cstdint>
#include <limits>

#include "builder/runtime/placement.hpp"
#include "ops/host/dtypes.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// One launch must be able to hold all of a tensor's tiles.
constexpr std::int64_t largest_count = std::int64_t{1} << 40;

struct NamedPointer {
  const void* pointer;
  const char* name;
};

std::array<NamedPointer, 4> arrays_of(const AdamTensor& tensor) {
  return {{{tensor.param, "].param"},
           {tensor.grad, "].grad"},
           {tensor.exp_avg, "].exp_avg"},
           {tensor.exp_avg_sq, "].exp_avg_sq"}}};
}

std::array<NamedPointer, 3> scalars_of(const AdamOptions& options) {
  return {{{options.device_learning_rate, "device_learning_rate"},
           {options.device_grad_scale, "device_grad_scale"},
           {options.device_skip, "device_skip"}}};
}

std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(ErrorCode::invalid_argument, "fused_adam: {}", formatted<Args...>(pattern, arguments...));
}

void validate_options(const AdamOptions& options) {
  // Each test is one that a NaN fails.
  for (const auto& [name, value] :
       {std::pair("learning_rate", options.learning_rate), std::pair("epsilon", options.epsilon),
        std::pair("weight_decay", options.weight_decay)}) {
    const bool valid = value >= 0 && value <= std::numeric_limits<float>::max();
    if (!valid) {
      refuse("{} is {}, and must be finite and at least 0", name, value);
    }
  }
  for (const auto& [name, value] :
       {std::pair("beta1", options.beta1), std::pair("beta2", options.beta2)}) {
    const bool valid = value >= 0 && value < 1;
    if (!valid) {
      refuse("{} is {}, and must be at least 0 and below 1", name, value);
    }
  }
  for (const auto& [pointer, name] : scalars_of(options)) {
    if (address_of(pointer) % sizeof(float) != 0) {
      refuse("{} is not aligned for a float", name);
    }
  }
}

void validate_arrays(const AdamTensor& tensor, std::size_t index) {
  const std::size_t element_size = info_of(tensor.dtype).size;
  const auto arrays = arrays_of(tensor);
  for (std::size_t first = 0; first < arrays.size(); ++first) {
    const std::uintptr_t address = address_of(arrays[first].pointer);
    if (address == 0 || (address & (element_size - 1)) != 0) {
      refuse("tensors[{}{} is {}", index, arrays[first].name,
             address == 0 ? "null" : "not aligned to its elements");
    }
    for (std::size_t second = 0; second < first; ++second) {
      const std::uintptr_t other = address_of(arrays[second].pointer);
      if (std::max(address, other) - std::min(address, other) < tensor.count * element_size) {
        refuse("tensors[{0}{1} overlaps tensors[{0}{2}", index, arrays[first].name,
               arrays[second].name);
      }
    }
  }
}

void validate_tensor(const AdamTensor& tensor, std::size_t index) {
  if (!is_valid(tensor.dtype)) {
    refuse("tensors[{}].dtype is not fp32, fp16 or bf16", index);
  }
  if (tensor.count < 0 || tensor.count > largest_count) {
    refuse("tensors[{}].count is {}, and must be from 0 to {}", index, tensor.count, largest_count);
  }
  if (tensor.device_step == nullptr && tensor.step < 1) {
    refuse("tensors[{}].step is {}. Steps count from 1; or set device_step.", index, tensor.step);
  }
  if (tensor.device_step != nullptr && tensor.step != 0) {
    refuse("tensors[{}] has both a step and a device_step. Set one.", index);
  }
  if (address_of(tensor.device_step) % sizeof(std::int64_t) != 0) {
    refuse("tensors[{}].device_step is not aligned for a 64-bit integer", index);
  }
  if (tensor.count > 0) {
    validate_arrays(tensor, index);
  }
}

}  // namespace

void validate_adam(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  validate_options(options);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    validate_tensor(tensors[index], index);
  }
}

int device_of_adam(std::span<const AdamTensor> tensors, const AdamOptions& options) {
  Placement placement(options.device);
  const auto add = [&](const void* pointer, const PointerName& name) {
    if (!placement.add(pointer, name)) {
      refuse("{} is not in GPU memory", name.text());
    }
  };
  for (std::size_t index = 0; options.device == infer_device && index < tensors.size(); ++index) {
    for (const auto& [pointer, name] : arrays_of(tensors[index])) {
      add(tensors[index].count > 0 ? pointer : nullptr, {"tensors[", index, name});
    }
    add(tensors[index].device_step, {"tensors[", index, "].device_step"});
  }
  for (const auto& [pointer, name] : scalars_of(options)) {
    add(pointer, {name});
  }
  return placement.device(options.stream);
}

}  // namespace opforge::internal
