#pragma once

#include <cstddef>
#include <span>

namespace opforge::internal {

class Session;

/// See opforge::detail::concatenate.
void concatenate(std::byte* destination, std::span<const std::span<const std::byte>> parts);

void check_utils(Session& session, int device);

}  // namespace opforge::internal
