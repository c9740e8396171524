#pragma once

#include "builder/generate/inspection.hpp"
#include "builder/generate/outline.hpp"

namespace opforge::internal {

/// The source's kernels and variables. Finding the `instances` means reading the host code too.
Outline make_outline(const Inspection& inspection, bool with_instances);

Slice make_slice(const Inspection& inspection);

/// One slice for several kernels, each named as in `ns::scale<float>`, with all their overloads.
/// They may be CUB's own. It also keeps whatever `inspection.entry` names, which may be any C++.
Slice make_group_slice(const Inspection& inspection, const Strings& instances);

}  // namespace opforge::internal
