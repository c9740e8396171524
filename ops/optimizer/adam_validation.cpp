#include "ops/optimizer/adam_validation.hpp"

#include <array>

#include "ops/host/dtypes.hpp"

namespace opforge::internal {
namespace {

std::array<TensorArray, 5> arrays_of(const AdamTensor& tensor) {
  const std::size_t size = element_size(tensor.dtype);
  const std::size_t state_size = element_size(state_dtype_of(tensor));
  return {{{tensor.param, "].param", size},
           {tensor.grad, "].grad", size},
           {tensor.exp_avg, "].exp_avg", state_size},
           {tensor.exp_avg_sq, "].exp_avg_sq", state_size},
           {tensor.master, "].master", sizeof(float), true}}};
}

std::array<std::pair<const char*, const float*>, 3> scalars_of(const AdamOptions& options) {
  return {{{"device_learning_rate", options.device_learning_rate},
           {"device_grad_scale", options.device_grad_scale},
           {"device_skip", options.device_skip}}};
}

}  // namespace

void validate_adam(const Checks& checks, std::span<const AdamTensor> tensors,
                   const AdamOptions& options) {
  checks.learning_rate(options.learning_rate);
  checks.non_negative("epsilon", options.epsilon);
  checks.non_negative("weight_decay", options.weight_decay);
  checks.beta("beta1", options.beta1);
  checks.beta("beta2", options.beta2);
  for (const auto& [name, pointer] : scalars_of(options)) {
    checks.aligned({name}, pointer, sizeof(float));
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const AdamTensor& tensor = tensors[index];
    checks.dtype(index, tensor.dtype);
    if (tensor.device_step == nullptr) {
      checks.step(index, tensor.step);
    } else if (tensor.step != 0) {
      checks.refuse("tensors[{}] has both a step and a device_step. Set one.", index);
    }
    if (tensor.master != nullptr && (tensor.dtype == DType::fp32 || !tensor.fp32_state)) {
      checks.refuse("tensors[{}].master is for a 16-bit dtype with fp32_state", index);
    }
    checks.aligned({"tensors[", index, "].device_step"}, tensor.device_step, sizeof(std::int64_t));
    checks.arrays(index, tensor.count, arrays_of(tensor));
  }
}

int device_of_adam(const Checks& checks, std::span<const AdamTensor> tensors,
                   const AdamOptions& options) {
  Placement placement(options.device);
  for (std::size_t index = 0; options.device == infer_device && index < tensors.size(); ++index) {
    checks.on_gpu(placement, index, tensors[index].count, arrays_of(tensors[index]));
    checks.on_gpu(placement, {"tensors[", index, "].device_step"}, tensors[index].device_step);
  }
  for (const auto& [name, pointer] : scalars_of(options)) {
    checks.on_gpu(placement, {name}, pointer);
  }
  return placement.device(options.stream);
}

}  // namespace opforge::internal
