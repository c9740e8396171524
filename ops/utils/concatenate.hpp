#pragma once

#include <cstddef>
#include <span>

namespace opforge::internal {

class Session;

/// Copies the parts one after the other, on the CPU ops' threads. None may overlap the destination.
void concatenate(std::byte* destination, std::span<const std::span<const std::byte>> parts);

void check_utils(Session& session, int device);

}  // namespace opforge::internal
