#pragma once

#include <string>
#include <string_view>

#include "ops/attention/block_layout.hpp"

// A compiled graph cannot hold an object, so it knows a layout by a key. Graphs are cached on disk
// and outlive the process, so the key is a hash of the layout's content.

namespace opforge::internal {

/// While it lives, its key finds it.
struct KeyedLayout {
  std::string key;
  std::shared_ptr<BlockLayout> layout;
};

/// Equal layouts are one, and so share their schedules. The arguments are BlockLayout's.
std::shared_ptr<KeyedLayout> keyed_layout(std::span<const std::uint8_t> blocks, int heads, int rows,
                                          int columns, int block_size);
/// Throws if no layout that is alive has the key.
std::shared_ptr<KeyedLayout> layout_with(std::string_view key);

}  // namespace opforge::internal
