#pragma once

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::device {

/// The entry that a table's tile belongs to. The whole block searches alike, in constant memory.
template <typename Table>
__device__ int slot_of(const Table& table, unsigned tile) {
  int slot = 0;
#pragma unroll
  for (int stride = Table::slots / 2; stride > 0; stride /= 2) {
    slot += table.first_tile[slot + stride] <= tile ? stride : 0;
  }
  return slot;
}

}  // namespace opforge::device
