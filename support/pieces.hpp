#pragma once

#include <cstdint>

namespace opforge::internal {

/// How many pieces it takes to cover the whole.
constexpr std::int64_t pieces(std::int64_t whole, std::int64_t piece) {
  return (whole + piece - 1) / piece;
}

constexpr std::int64_t rounded_up(std::int64_t value, std::int64_t unit) {
  return pieces(value, unit) * unit;
}

}  // namespace opforge::internal
