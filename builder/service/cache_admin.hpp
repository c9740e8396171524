#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache.hpp"

// The cache as its user sees it: compiled kernels, wherever they ended up. Probe results share the
// stores and are counted apart. For the results of tuning, see stored_tunings.hpp.

namespace opforge::internal {

struct CacheSummary {
  /// The folders that are read, the configured one first.
  Paths folders;
  /// Why the configured folder is not among them.
  std::optional<std::string> problem;
  std::uint64_t capacity = 0;
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  std::uint64_t probe_results = 0;
  Statistics statistics;
};

CacheSummary summarize(const Cache& cache, Freshness freshness);

/// The compiled kernels, by op, target and variant.
std::vector<IndexEntry> list_kernels(const Cache& cache);

/// Runs `Store::verify`, `prune` or `clear` on each of the cache's stores.
Cleanup maintain(const Cache& cache, Cleanup (Store::*action)() const);

}  // namespace opforge::internal
