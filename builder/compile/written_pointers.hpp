#pragma once

#include <string_view>

#include "builder/compile/artifact.hpp"

namespace opforge::internal {

/// Fills in `written_offsets` and `is_write_only` of each parameter, and `writes_by_handle`, after
/// `read_parameters`. Many kernels take their inputs as `float*`, so the types cannot tell. This
/// follows each value through the PTX, and errs towards a write and a read.
void read_writes(std::string_view ptx, Artifact& artifact);

}  // namespace opforge::internal
