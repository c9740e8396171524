#pragma once

#include <string>
#include <string_view>

namespace opforge::internal {

/// The text with nothing between the braces of its `__global__` functions but line ends, and the
/// directives that may matter after them. The host's compile reads this, so it neither checks what
/// is written for the GPU alone nor runs again when only that has changed. A body whose end depends
/// on an `#if` stays.
std::string without_kernel_bodies(std::string_view text);

}  // namespace opforge::internal
