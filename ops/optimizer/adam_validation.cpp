#include "ops/optimizer/adam_validation.hpp"

#include <array>

#include "ops/host/dtypes.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

std::array<TensorArray, 6> arrays_of(const AdamTensor& tensor) {
  const std::size_t size = element_size(tensor.dtype);
  const std::size_t state_size = has_lean_state(tensor) ? 1 : element_size(state_dtype_of(tensor));
  return {{{tensor.param, "].param", size},
           {tensor.grad, "].grad", size},
           {tensor.exp_avg, "].exp_avg", state_size},
           {tensor.exp_avg_sq, "].exp_avg_sq", state_size},
           {tensor.master, "].master", sizeof(float), true},
           {tensor.compensation, "].compensation", 1, true}}};
}

std::array<TensorArray, 2> scales_of(const AdamTensor& tensor) {
  return {{{tensor.exp_avg_scale, "].exp_avg_scale", 2},
           {tensor.exp_avg_sq_scale, "].exp_avg_sq_scale", 2}}};
}

void validate_rounding(const Checks& checks, std::size_t index, const AdamTensor& tensor) {
  const bool is_lean = has_lean_state(tensor);
  if (tensor.stochastic_rounding && (tensor.dtype != DType::bf16 || tensor.fp32_state || is_lean)) {
    checks.refuse("tensors[{}].stochastic_rounding is for bf16 with bf16 state", index);
  }
  if (is_lean && tensor.fp32_state) {
    checks.refuse("tensors[{}] has both fp32_state and the scales of 8-bit state", index);
  }
  if (tensor.count > 0 &&
      (tensor.compensation != nullptr) != (is_lean && tensor.dtype != DType::fp32)) {
    checks.refuse("tensors[{}] must have a compensation just if it has 16 bits and 8-bit state",
                  index);
  }
  if (is_lean) {
    checks.arrays(index, pieces(tensor.count, 32), scales_of(tensor));
  }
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
    validate_rounding(checks, index, tensor);
  }
}

int device_of_adam(const Checks& checks, std::span<const AdamTensor> tensors,
                   const AdamOptions& options) {
  Placement placement(options.device);
  for (std::size_t index = 0; options.device == infer_device && index < tensors.size(); ++index) {
    checks.on_gpu(placement, index, tensors[index].count, arrays_of(tensors[index]));
    checks.on_gpu(placement, index, tensors[index].count, scales_of(tensors[index]));
    checks.on_gpu(placement, {"tensors[", index, "].device_step"}, tensors[index].device_step);
  }
  for (const auto& [name, pointer] : scalars_of(options)) {
    checks.on_gpu(placement, {name}, pointer);
  }
  return placement.device(options.stream);
}

}  // namespace opforge::internal
