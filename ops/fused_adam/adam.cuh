#pragma once

#include "ops/fused_adam/arguments.hpp"
#include "ops/optimizer/moment.cuh"
#include "ops/optimizer/tile.cuh"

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

template <typename T, typename State>
__global__ void __launch_bounds__(device::tile_threads, device::least_blocks)
    update(const UpdateArguments arguments) {
  if (device::value_or(arguments.hyper.device_skip, 0.0F) != 0.0F) {
    return;
  }
  const int slot = slot_of(arguments.table, blockIdx.x);
  const Tensor& tensor = arguments.table.entries[slot];
  auto* const params = static_cast<T*>(tensor.param);
  const auto* const grads = static_cast<const T*>(tensor.grad);
  auto* const exp_avgs = static_cast<State*>(tensor.exp_avg);
  auto* const exp_avg_sqs = static_cast<State*>(tensor.exp_avg_sq);
  float* const masters = sizeof(State) > sizeof(T) ? tensor.master : nullptr;

  const auto update_tile = [&](const auto& tile) {
    const auto grad = tile.load(grads);
    auto exp_avg = tile.load(exp_avgs);
    auto exp_avg_sq = tile.load(exp_avg_sqs);
    auto param = masters != nullptr ? tile.load(masters) : tile.load(params);
    const Rule rule(arguments.hyper, tensor);
#pragma unroll
    for (int i = 0; i < decltype(param)::size; ++i) {
      rule.apply(param[i], grad[i], exp_avg[i], exp_avg_sq[i]);
    }
    tile.store(params, param);
    tile.store(exp_avgs, exp_avg);
    tile.store(exp_avg_sqs, exp_avg_sq);
    if (masters != nullptr) {
      tile.store(masters, param);
    }
  };
  device::with_tile<device::vector_bytes / sizeof(State)>(
      tensor.extent, blockIdx.x - arguments.table.first_tile[slot], update_tile, params, grads,
      exp_avgs, exp_avg_sqs, masters);
}

/// Advances step counters, one a thread. It is a launch of its own, ahead of `update`, since every
/// block of a tensor must read the same count.
__global__ void advance(const AdvanceArguments arguments) {
  if (device::value_or(arguments.device_skip, 0.0F) == 0.0F) {
    ++*arguments.counters[threadIdx.x];
  }
}

}  // namespace opforge::adam
