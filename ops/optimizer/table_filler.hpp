#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "ops/optimizer/table_arguments.hpp"

namespace opforge::internal {

/// Tiles that follow the cache lines of `array`, which should be one that the kernel writes.
inline device::Extent extent_of(const void* array, std::size_t element_size, std::int64_t count) {
  const auto offset = reinterpret_cast<std::uintptr_t>(array) % device::Extent::line_bytes;
  return {.count = count, .lead = count > 0 ? static_cast<long long>(offset / element_size) : 0};
}

/// For a kernel whose threads take `thread_elements` each.
inline std::int64_t tiles_of(device::Extent extent, std::size_t thread_elements) {
  const auto tile_size = static_cast<std::int64_t>(thread_elements * device::tile_threads);
  return (extent.lead + extent.count + tile_size - 1) / tile_size;
}

/// Fills a table from a list of any length, and calls `launch(entries)` for each full table.
template <typename Table, typename Launch>
class TableFiller {
 public:
  TableFiller(Table& table, std::size_t thread_elements, Launch launch)
      : table_(table), thread_elements_(thread_elements), launch_(std::move(launch)) {}

  template <typename Entry>
  void add(const Entry& entry) {
    const std::int64_t tiles = tiles_of(entry.extent, thread_elements_);
    if (entries_ == Table::capacity || tiles_ + tiles > std::numeric_limits<int>::max()) {
      flush();
    }
    table_.first_tile[entries_] = static_cast<unsigned>(tiles_);
    table_.entries[entries_++] = entry;
    tiles_ += tiles;
  }

  /// Launches what is in the table, if anything is. Call it after the last `add`.
  void flush() {
    if (entries_ > 0) {
      table_.tile_count = static_cast<unsigned>(tiles_);
      std::ranges::fill(std::span(table_.first_tile).subspan(entries_), table_.tile_count);
      launch_(entries_);
    }
    entries_ = 0;
    tiles_ = 0;
  }

 private:
  Table& table_;
  std::size_t thread_elements_;
  Launch launch_;
  int entries_ = 0;
  std::int64_t tiles_ = 0;
};

}  // namespace opforge::internal
