#pragma once

#include <cstdint>

#include "support/file.hpp"

namespace opforge::internal {

/// Lowers the limit of this process's address space, and has it leave no core file.
void limit_memory(std::uint64_t bytes);

bool has_landlock();

/// From now on, this thread and those that it starts can open only what is in these folders, and
/// only to read it. It does nothing where the kernel has no Landlock.
void confine_to_reading(const Paths& folders);

}  // namespace opforge::internal
