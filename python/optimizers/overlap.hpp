#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace opforge::python {

/// The memory of one operand in a row of tensors, from its first byte to just past its last.
struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::size_t row = 0;

  bool operator==(const Extent&) const = default;
};

/// The rows that write what another row reads or writes, and those other rows, in ascending order.
/// No extent is empty. Call it with the GIL, which guards what it remembers of earlier calls.
std::vector<std::size_t> overlapping_rows(const std::vector<Extent>& written,
                                          const std::vector<Extent>& read);

}  // namespace opforge::python
