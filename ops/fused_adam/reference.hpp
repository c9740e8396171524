#pragma once

#include <cstdint>

#include "opforge/adam.hpp"

namespace opforge::internal {

/// A result worked out in float64, and how far from it a result of fp32 arithmetic may lie once it
/// is rounded to its dtype.
struct Expected {
  double value;
  double tolerance;

  /// False for a NaN.
  [[nodiscard]] bool admits(double actual) const {
    return actual >= value - tolerance && actual <= value + tolerance;
  }
};

struct AdamElement {
  double param;
  double grad;
  double exp_avg;
  double exp_avg_sq;
};

struct ExpectedAdamElement {
  Expected param;
  Expected exp_avg;
  Expected exp_avg_sq;
};

/// One element after one update. The options' device pointers are not read.
ExpectedAdamElement reference_adam(const AdamElement& before, std::int64_t step,
                                   const AdamOptions& options, DType dtype);

}  // namespace opforge::internal
