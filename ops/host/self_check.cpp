#include "ops/host/self_check.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "support/error.hpp"

namespace opforge::internal {

Expected Expected::stored(double value, double error, DType dtype) {
  return {value, error + spacing_at(std::abs(value) + error, dtype) / 2};
}

void Expected::require(double actual, std::string_view name, std::size_t index) const {
  if (!admits(actual)) {
    fail(ErrorCode::wrong_result, "{}[{}] is {:.9g}, and the float64 reference gives {:.9g}", name,
         index, actual, value);
  }
}

SampleArray::SampleArray(DType dtype, std::optional<int> device, unsigned seed, double low,
                         double high)
    : dtype_(dtype), initial_(size) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  std::ranges::generate(initial_, [&] { return uniform(generator); });
  bytes_ = encode_elements(initial_, dtype);
  initial_ = decode_elements(bytes_, dtype);
  if (device) {
    memory_ = std::make_unique<DeviceMemory>(bytes_.size(), *device);
    memory_->write(bytes_.data(), bytes_.size());
  }
}

std::vector<double> SampleArray::read() {
  if (memory_) {
    memory_->read(bytes_.data(), bytes_.size());
  }
  return decode_elements(bytes_, dtype_);
}

void SampleArray::require(std::span<const double> values, double error, std::string_view name) {
  const std::vector<double> actual = read();
  const std::string full_name = formatted("{} in {}", name, info_of(dtype_).name);
  for (std::size_t index = 0; index < values.size(); ++index) {
    Expected::stored(values[index], error, dtype_).require(actual[index], full_name, index);
  }
}

}  // namespace opforge::internal
