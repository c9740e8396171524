#include <random>

#include "builder/runtime/device_memory.hpp"
#include "ops/fused_adam/launcher.hpp"
#include "ops/fused_adam/reference.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Each of the four arrays is split into two tensors. Both have whole tiles and parts of one. The
/// second starts off a vector boundary, and counts its steps on the device.
constexpr std::size_t array_size = 16384;
constexpr std::size_t split_at = 10001;
constexpr std::int64_t host_step = 1;
constexpr std::int64_t device_step = 7;

std::vector<double> random_state() {
  std::mt19937 generator(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<double> values(4 * array_size);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double value = uniform(generator);
    values[index] = index < 3 * array_size ? value : 0.1 + value * value;
  }
  return values;
}

void check(const AdamLauncher& launcher, const DTypeInfo& type, const AdamOptions& options) {
  std::vector<std::byte> bytes = encode_elements(random_state(), type.dtype);
  const std::vector<double> before = decode_elements(bytes, type.dtype);
  const DeviceMemory arrays(bytes.size(), options.device);
  arrays.write(bytes.data(), bytes.size());
  const DeviceMemory counter(sizeof(std::int64_t), options.device);
  const std::int64_t steps_made = device_step - 1;
  counter.write(&steps_made, sizeof steps_made);

  const auto tensor_at = [&](std::size_t start, std::size_t end) {
    const auto array = [&](std::size_t which) {
      return arrays.data() + (which * array_size + start) * type.size;
    };
    return AdamTensor{
        array(0), array(1), array(2), array(3), static_cast<std::int64_t>(end - start), type.dtype};
  };
  std::array tensors = {tensor_at(0, split_at), tensor_at(split_at, array_size)};
  tensors[0].step = host_step;
  tensors[1].device_step = reinterpret_cast<std::int64_t*>(counter.data());
  launcher.step(tensors, options);
  arrays.read(bytes.data(), bytes.size());
  const std::vector<double> after = decode_elements(bytes, type.dtype);

  for (std::size_t index = 0; index < array_size; ++index) {
    const auto at = [&](std::size_t which) { return which * array_size + index; };
    const auto expected =
        reference_adam({before[at(0)], before[at(1)], before[at(2)], before[at(3)]},
                       index < split_at ? host_step : device_step, options, type.dtype);
    for (const auto& [name, wanted, actual] :
         {std::tuple("param", expected.param, after[at(0)]),
          std::tuple("exp_avg", expected.exp_avg, after[at(2)]),
          std::tuple("exp_avg_sq", expected.exp_avg_sq, after[at(3)])}) {
      if (!wanted.admits(actual)) {
        fail(ErrorCode::wrong_result, "{} {}[{}] is {:.9g}, and the float64 reference gives {:.9g}",
             type.name, name, index, actual, wanted.value);
      }
    }
  }
}

}  // namespace

void check_fused_adam(Session& session, int device) {
  const AdamLauncher launcher(session);
  for (const DTypeInfo& type : all_dtypes) {
    for (const bool adamw : {true, false}) {
      // A large rate, so that the update shows even in bf16.
      check(launcher, type,
            {.learning_rate = 0.1, .weight_decay = 0.1, .adamw = adamw, .device = device});
    }
  }
}

}  // namespace opforge::internal
