#include "python/optimizers/overlap.hpp"

#include <algorithm>
#include <unordered_map>

namespace opforge::python {
namespace {

/// The memory that a step writes.
struct WrittenMemory {
  std::vector<Extent> extents;
  /// The extents in order of address, with those that overlap joined under one of their rows.
  std::vector<Extent> joined;
  std::vector<std::size_t> overlapping_rows;

  WrittenMemory() = default;
  explicit WrittenMemory(std::vector<Extent> written) : extents(written) {
    std::ranges::sort(written, {}, &Extent::begin);
    for (const Extent& extent : written) {
      if (joined.empty() || extent.begin >= joined.back().end) {
        joined.push_back(extent);
        continue;
      }
      joined.back().end = std::max(joined.back().end, extent.end);
      if (extent.row != joined.back().row) {
        overlapping_rows.insert(overlapping_rows.end(), {extent.row, joined.back().row});
      }
    }
  }

  /// The first that ends after the address. Addresses are random, so they decide no branch.
  [[nodiscard]] std::size_t first_after(std::uintptr_t address) const {
    std::size_t first = 0;
    for (std::size_t count = joined.size(); count > 1; count -= count / 2) {
      first += joined[first + count / 2 - 1].end <= address ? count / 2 : 0;
    }
    return first + (joined[first].end <= address ? 1 : 0);
  }
};

/// Parameters and state seldom move, so they are sorted once and only compared at later steps.
const WrittenMemory& remembered(const std::vector<Extent>& written) {
  constexpr std::size_t most_lists = 1024;
  static std::unordered_map<std::uintptr_t, WrittenMemory> by_first_address;
  if (by_first_address.size() > most_lists) {
    by_first_address.clear();
  }
  WrittenMemory& memory = by_first_address[written.front().begin];
  if (memory.extents != written) {
    memory = WrittenMemory(written);
  }
  return memory;
}

}  // namespace

std::vector<std::size_t> overlapping_rows(const std::vector<Extent>& written,
                                          const std::vector<Extent>& read) {
  if (written.empty() || written.front().row == written.back().row) {
    return {};
  }
  const WrittenMemory& memory = remembered(written);
  const std::vector<Extent>& joined = memory.joined;
  std::vector<std::size_t> rows = memory.overlapping_rows;
  for (const Extent& extent : read) {
    for (std::size_t at = memory.first_after(extent.begin);
         at < joined.size() && joined[at].begin < extent.end; ++at) {
      if (joined[at].row != extent.row) {
        rows.insert(rows.end(), {extent.row, joined[at].row});
      }
    }
  }
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

}  // namespace opforge::python
