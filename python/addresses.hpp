#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "opforge/attention.hpp"

// For all ops but the optimizers, the Python side has checked that the tensors suit each other, and
// hands over their addresses and strides.

namespace opforge::python {

using Address = std::uintptr_t;
/// An address, or 0 for no tensor, and four strides.
using Strided = std::pair<Address, std::array<std::int64_t, 4>>;

template <typename T>
T* at(Address address) {
  return std::bit_cast<T*>(address);
}

inline ScoreTerm score_term(const Strided& tensor) {
  return {at<void>(tensor.first), tensor.second[0], tensor.second[1], tensor.second[2],
          tensor.second[3]};
}

}  // namespace opforge::python
