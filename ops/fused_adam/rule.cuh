#pragma once

#include "ops/fused_adam/arguments.hpp"
#include "ops/optimizer/moment.cuh"

namespace opforge::adam {

/// The update of one tensor at one step.
class Rule {
 public:
  __device__ Rule(const Hyperparameters& hyper, const Tensor& tensor)
      : hyper_(hyper),
        decays_(hyper.gradient_decay + hyper.update_decay != 0.0F),
        unscale_(1.0F / device::value_or(hyper.device_grad_scale, 1.0F)) {
    const float step =
        tensor.device_step != nullptr ? static_cast<float>(*tensor.device_step) : tensor.step;
    const float rate = device::value_or(hyper.device_learning_rate, hyper.learning_rate);
    step_size_ = rate / bias_correction(hyper.first, step);
    root_correction_ = rsqrtf(bias_correction(hyper.second, step));
    shrink_ = rate * hyper.update_decay;
  }

  __device__ void apply(float& param, float grad, float& exp_avg, float& exp_avg_sq) const {
    // Without decay an infinite parameter, such as a mask, must not turn into 0 * inf.
    const float decaying = decays_ ? param : 0.0F;
    grad = grad * unscale_ + hyper_.gradient_decay * decaying;
    exp_avg = advanced(exp_avg, hyper_.first, grad);
    exp_avg_sq = advanced(exp_avg_sq, hyper_.second, grad * grad);
    const float denominator = sqrtf(exp_avg_sq) * root_correction_ + hyper_.epsilon;
    // Both small terms are summed first, so the parameter is rounded once.
    param -= step_size_ * (exp_avg / denominator) + shrink_ * decaying;
  }

 private:
  const Hyperparameters& hyper_;
  bool decays_;
  float unscale_;
  float step_size_;
  float root_correction_;
  float shrink_;
};

}  // namespace opforge::adam
