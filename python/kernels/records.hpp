#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <unordered_map>

#include "builder/generate/slot.hpp"

namespace opforge::python {

namespace nb = nanobind;

/// Compares NumPy records and ctypes objects with the structs that they are given for. It remembers
/// the type that last suited each slot, so the slots must outlive it. The GIL guards it.
class RecordChecker {
 public:
  /// Says how the value's fields lie otherwise than the slot's members, which have as many bytes.
  /// Empty if they lie alike, or if either does not tell.
  std::string difference(const detail::Slot& slot, nb::handle value);

 private:
  std::unordered_map<const detail::Slot*, nb::object> suited_;
};

/// Names a field of a NumPy array's records that has another place among the slot's members.
/// Empty if there is none.
std::string difference_in_order(const detail::Slot& slot, nb::handle array);

}  // namespace opforge::python
