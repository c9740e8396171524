#pragma once

#include "builder/inspect/program.hpp"

// CUB's device-wide algorithms launch kernels of CUB's own. The headers that define those hold host
// code too, so they are sliced like a user's files.

namespace opforge::internal {

bool is_cub_kernel(std::string_view entry);

/// The tokens at which the source names one of those kernels: from `cub` to the kernel's name.
std::vector<std::pair<std::size_t, std::size_t>> cub_kernels_named_in(const TokenStream& stream);

/// Adds the headers that these instances need to the slice. `inspection.entry` is searched for the
/// types to keep. False if CUB lacks one of the kernels.
bool add_cub_kernels(const Inspection& inspection, const Strings& instances, Slice& slice);

}  // namespace opforge::internal
