#pragma once

#include "builder/generate/inspection.hpp"
#include "builder/generate/outline.hpp"

namespace opforge::internal {

/// The source's kernels and variables. Finding the `instances` means reading the host code too.
Outline make_outline(const Inspection& inspection, bool with_instances);

Slice make_slice(const Inspection& inspection);

}  // namespace opforge::internal
