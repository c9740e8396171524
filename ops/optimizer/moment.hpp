#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::internal {

inline double bias_correction(double beta, std::int64_t step, bool enabled) {
  return enabled ? 1 - std::pow(beta, static_cast<double>(step)) : 1;
}

inline device::Moment moment_of(double beta, bool corrected) {
  return {.beta = static_cast<float>(beta),
          .one_minus_beta = static_cast<float>(1 - beta),
          .log_beta = corrected && beta > 0 ? static_cast<float>(std::log(beta))
                                            : -std::numeric_limits<float>::infinity()};
}

}  // namespace opforge::internal
