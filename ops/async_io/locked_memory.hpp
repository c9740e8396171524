#pragma once

#include <cstddef>
#include <span>

namespace opforge::internal {

/// See opforge::detail::lock_in_memory.
void lock_pages(std::span<std::byte> memory);
void unlock_pages(std::span<std::byte> memory);

}  // namespace opforge::internal
