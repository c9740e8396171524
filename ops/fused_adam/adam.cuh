#pragma once

#include "ops/device/fragment.cuh"
#include "ops/fused_adam/arguments.hpp"

namespace opforge::adam {

__device__ inline bool is_skipped(const float* flag) {
  return flag != nullptr && *flag != 0.0F;
}

/// The update of one tensor at one step.
class Rule {
 public:
  __device__ Rule(const Hyperparameters& hyper, const Tensor& tensor) : hyper_(hyper) {
    const float step =
        tensor.device_step != nullptr ? static_cast<float>(*tensor.device_step) : tensor.step;
    const float rate =
        hyper.device_learning_rate != nullptr ? *hyper.device_learning_rate : hyper.learning_rate;
    unscale_ = hyper.device_grad_scale != nullptr ? 1.0F / *hyper.device_grad_scale : 1.0F;
    step_size_ = rate / bias_correction(hyper.first, step);
    root_correction_ = rsqrtf(bias_correction(hyper.second, step));
    shrink_ = rate * hyper.update_decay;
  }

  __device__ void apply(float& param, float grad, float& exp_avg, float& exp_avg_sq) const {
    grad = grad * unscale_ + hyper_.gradient_decay * param;
    exp_avg = hyper_.first.beta * exp_avg + hyper_.first.one_minus_beta * grad;
    exp_avg_sq = hyper_.second.beta * exp_avg_sq + hyper_.second.one_minus_beta * grad * grad;
    const float denominator = sqrtf(exp_avg_sq) * root_correction_ + hyper_.epsilon;
    // Both small terms are summed first, so the parameter is rounded once.
    param -= step_size_ * (exp_avg / denominator) + shrink_ * param;
  }

 private:
  /// 1 - beta^step. Subtracting a power from 1 would cancel most of its digits in the first steps.
  __device__ static float bias_correction(const Moment& moment, float step) {
    return -expm1f(step * moment.log_beta);
  }

  const Hyperparameters& hyper_;
  float unscale_;
  float step_size_;
  float root_correction_;
  float shrink_;
};

/// The tensor whose tiles include this block's. The whole block searches alike, in constant memory.
__device__ inline int slot_of_block(const UpdateArguments& arguments) {
  static_assert((UpdateArguments::capacity & (UpdateArguments::capacity - 1)) == 0);
  int slot = 0;
#pragma unroll
  for (int stride = UpdateArguments::capacity / 2; stride > 0; stride /= 2) {
    slot += arguments.first_block[slot + stride] <= blockIdx.x ? stride : 0;
  }
  return slot;
}

template <typename T>
__global__ void __launch_bounds__(block_threads) update(const UpdateArguments arguments) {
  using Fragment = device::Fragment<T, block_threads>;
  static_assert(Fragment::tile_size * sizeof(T) == tile_bytes);
  if (is_skipped(arguments.hyper.device_skip)) {
    return;
  }
  const int slot = slot_of_block(arguments);
  const Tensor& tensor = arguments.tensors[slot];
  const long long tile = blockIdx.x - arguments.first_block[slot];
  const long long start = max(tile * Fragment::tile_size - tensor.lead, 0LL);
  const long long end = min((tile + 1) * Fragment::tile_size - tensor.lead, tensor.count);
  const int count = static_cast<int>(end - start);
  T* const params = static_cast<T*>(tensor.param) + start;
  const T* const grads = static_cast<const T*>(tensor.grad) + start;
  T* const exp_avgs = static_cast<T*>(tensor.exp_avg) + start;
  T* const exp_avg_sqs = static_cast<T*>(tensor.exp_avg_sq) + start;
  const bool whole = count == Fragment::tile_size && device::is_vector_aligned(params) &&
                     device::is_vector_aligned(grads) && device::is_vector_aligned(exp_avgs) &&
                     device::is_vector_aligned(exp_avg_sqs);

  Fragment param;
  Fragment grad;
  Fragment exp_avg;
  Fragment exp_avg_sq;
  if (whole) {
    param.load_whole(params);
    grad.load_whole(grads);
    exp_avg.load_whole(exp_avgs);
    exp_avg_sq.load_whole(exp_avg_sqs);
  } else {
    param.load_part(params, count);
    grad.load_part(grads, count);
    exp_avg.load_part(exp_avgs, count);
    exp_avg_sq.load_part(exp_avg_sqs, count);
  }

  const Rule rule(arguments.hyper, tensor);
#pragma unroll
  for (int i = 0; i < Fragment::size; ++i) {
    rule.apply(param.values[i], grad.values[i], exp_avg.values[i], exp_avg_sq.values[i]);
  }

  if (whole) {
    param.store_whole(params);
    exp_avg.store_whole(exp_avgs);
    exp_avg_sq.store_whole(exp_avg_sqs);
  } else {
    param.store_part(params, count);
    exp_avg.store_part(exp_avgs, count);
    exp_avg_sq.store_part(exp_avg_sqs, count);
  }
}

/// Advances step counters, one a thread. It is a launch of its own, ahead of `update`, since every
/// block of a tensor must read the same count.
__global__ void advance(const AdvanceArguments arguments) {
  if (!is_skipped(arguments.device_skip)) {
    ++*arguments.counters[threadIdx.x];
  }
}

}  // namespace opforge::adam
