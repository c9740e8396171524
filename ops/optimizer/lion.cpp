#include "ops/optimizer/lion.hpp"

#include <cmath>

#include "ops/host/self_check.hpp"
#include "ops/optimizer/layout.hpp"

namespace opforge::internal {

std::array<TensorArray, 3> arrays_of(const LionTensor& tensor) {
  const std::size_t size = element_size(tensor.dtype);
  return {{{tensor.param, "].param", size},
           {tensor.grad, "].grad", size},
           {tensor.exp_avg, "].exp_avg", tensor.fp32_state ? sizeof(float) : size}}};
}

void validate_lion(const Checks& checks, std::span<const LionTensor> tensors,
                   const LionOptions& options) {
  checks.learning_rate(options.learning_rate);
  checks.non_negative("weight_decay", options.weight_decay);
  checks.beta("beta1", options.beta1);
  checks.beta("beta2", options.beta2);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    checks.dtype(index, tensors[index].dtype);
    checks.arrays(index, tensors[index].count, arrays_of(tensors[index]));
  }
}

void check_lion(const std::function<void(std::span<const LionTensor>, const LionOptions&)>& step,
                std::optional<int> device) {
  // With these betas both products are exact, so rounding cannot change a sign.
  const LionOptions options{0.125, 0.5, 0.75, 0.1, nullptr, device.value_or(infer_device)};
  for (const Layout layout : adam_layouts) {
    SampleArray param(layout.param, device, 1);
    SampleArray grad(layout.param, device, 2);
    SampleArray exp_avg(layout.other, device, 3);
    const LionTensor tensor{param.data(),      grad.data(),  exp_avg.data(),
                            SampleArray::size, layout.param, layout.other == DType::fp32};
    step({&tensor, 1}, options);
    std::vector<double> params;
    std::vector<double> averages;
    for (std::size_t index = 0; index < SampleArray::size; ++index) {
      const double blend = std::lerp(grad[index], exp_avg[index], options.beta1);
      const double sign = blend == 0 ? 0 : std::copysign(1, blend);
      params.push_back(param[index] -
                       options.learning_rate * (sign + options.weight_decay * param[index]));
      averages.push_back(std::lerp(grad[index], exp_avg[index], options.beta2));
    }
    param.require(params, 4 * fp32_unit, "param");
    exp_avg.require(averages, 4 * fp32_unit, "exp_avg");
  }
}

}  // namespace opforge::internal
