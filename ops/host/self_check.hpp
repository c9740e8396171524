#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "builder/runtime/device_memory.hpp"
#include "ops/host/dtypes.hpp"

// What the ops' self-checks share.

namespace opforge::internal {

/// The relative error of one rounding to fp32.
inline constexpr double fp32_unit = 0x1p-24;

/// A result worked out in float64, and how far from it a result of fp32 arithmetic may lie.
struct Expected {
  double value;
  double tolerance;

  /// Adds the final rounding to the `error` of the arithmetic.
  static Expected stored(double value, double error, DType dtype);

  /// False for a NaN.
  [[nodiscard]] bool admits(double actual) const {
    return actual >= value - tolerance && actual <= value + tolerance;
  }
  /// Throws `wrong_result` unless it admits `actual`.
  void require(double actual, std::string_view name, std::size_t index) const;
};

/// Seeded random values between `low` and `high`, on a GPU or, with no device, on the host.
class SampleArray {
 public:
  /// Enough for several tiles, and no multiple of any vector.
  static constexpr std::size_t size = 16387;

  SampleArray(DType dtype, std::optional<int> device, unsigned seed, double low = -1,
              double high = 1);

  template <typename T = void>
  [[nodiscard]] T* data(std::size_t start = 0) {
    return reinterpret_cast<T*>((memory_ ? memory_->data() : bytes_.data()) +
                                info_of(dtype_).bytes_for(start));
  }
  /// What it held at first.
  [[nodiscard]] double operator[](std::size_t index) const { return initial_[index]; }
  /// What it holds now.
  [[nodiscard]] std::vector<double> read();
  /// Throws `wrong_result` unless it starts with these values, within `error` and one rounding.
  void require(std::span<const double> values, double error, std::string_view name);

 private:
  DType dtype_;
  std::vector<std::byte> bytes_;
  std::vector<double> initial_;
  std::unique_ptr<DeviceMemory> memory_;
};

}  // namespace opforge::internal
