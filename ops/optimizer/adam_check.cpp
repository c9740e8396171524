#include "ops/optimizer/adam_check.hpp"

#include <utility>

#include "ops/optimizer/adam_reference.hpp"

namespace opforge::internal {
namespace {

/// The arrays are split into two tensors. The second starts off a vector boundary and, on a GPU,
/// counts its steps there.
constexpr std::size_t split_at = 10001;
constexpr std::int64_t first_step = 1;
constexpr std::int64_t second_step = 7;

void check_layout(const AdamStep& step, std::optional<int> device, Layout layout,
                  const AdamOptions& options) {
  SampleArray param(layout.param, device, 1);
  SampleArray grad(layout.param, device, 2);
  SampleArray exp_avg(layout.other, device, 3);
  SampleArray exp_avg_sq(layout.other, device, 4, 0.1);
  const auto tensor_at = [&](std::size_t start, std::size_t end, std::int64_t its_step) {
    return AdamTensor{.param = param.data(start),
                      .grad = grad.data(start),
                      .exp_avg = exp_avg.data(start),
                      .exp_avg_sq = exp_avg_sq.data(start),
                      .count = static_cast<std::int64_t>(end - start),
                      .dtype = layout.param,
                      .step = its_step,
                      .fp32_state = layout.other == DType::fp32};
  };
  std::array tensors = {tensor_at(0, split_at, first_step),
                        tensor_at(split_at, SampleArray::size, second_step)};
  std::optional<DeviceMemory> counter;
  if (device) {
    const std::int64_t steps_made = std::exchange(tensors[1].step, 0) - 1;
    counter.emplace(sizeof steps_made, *device).write(&steps_made, sizeof steps_made);
    tensors[1].device_step = reinterpret_cast<std::int64_t*>(counter->data());
  }
  step(tensors, options);

  const std::array after = {param.read(), exp_avg.read(), exp_avg_sq.read()};
  const std::array names = {layout.label() + " param", layout.label() + " exp_avg",
                            layout.label() + " exp_avg_sq"};
  for (std::size_t index = 0; index < SampleArray::size; ++index) {
    const auto expected = reference_adam(
        {param[index], grad[index], exp_avg[index], exp_avg_sq[index]},
        index < split_at ? first_step : second_step, options, layout.param, layout.other);
    expected.param.require(after[0][index], names[0], index);
    expected.exp_avg.require(after[1][index], names[1], index);
    expected.exp_avg_sq.require(after[2][index], names[2], index);
  }
}

}  // namespace

void check_adam(const AdamStep& step, std::optional<int> device) {
  for (const Layout layout : adam_layouts) {
    for (const bool adamw : {true, false}) {
      // A large rate, so that the update shows even in bf16.
      check_layout(step, device, layout,
                   {.learning_rate = 0.1,
                    .weight_decay = 0.1,
                    .adamw = adamw,
                    .device = device.value_or(infer_device)});
    }
  }
}

}  // namespace opforge::internal
