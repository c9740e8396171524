#pragma once

#include <cstdint>

#include "opforge/adam.hpp"
#include "ops/host/self_check.hpp"

namespace opforge::internal {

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
                                   const AdamOptions& options, DType dtype, DType state_dtype);

}  // namespace opforge::internal
