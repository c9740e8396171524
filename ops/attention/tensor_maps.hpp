#pragma once

#include <cstdint>

#include "ops/attention/arguments.hpp"

// The copy engine fills in zeros for what lies outside a tensor, and does not write there. To make
// it stop at the end of a sequence or a page, a map has five axes: the column, the token, the head,
// an offset and a rewind. A box with n tokens left starts n before the end of the token axis. The
// rewind takes that end back to the start of the tensor, and the offset takes it to the end of the
// sequence.
//
// A stride cannot be negative, so the rewind goes forward until the 64-bit address wraps round, as
// in Triton's ragged descriptors. A map cannot start before its tensor instead: its first address
// must be mapped. Where every sequence fills the token axis, the offset is the batch and nothing
// rewinds.

namespace opforge::internal {

/// The first three sizes of the rows' tensors, or of the columns'.
struct Planes {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t tokens;
  /// Whether a sequence may have only a part of the tokens.
  bool is_ragged;
};

/// Describes each of a pass's tensors.
void add_tensor_maps(attention::Arguments& arguments, Planes of_rows, Planes of_columns);

}  // namespace opforge::internal
