#pragma once

#include <cstddef>
#include <span>

namespace opforge::internal {

/// Keeps the pages in RAM. Where the limit on locked memory forbids that, it warns once.
void lock_pages(std::span<std::byte> memory);
void unlock_pages(std::span<std::byte> memory);

}  // namespace opforge::internal
