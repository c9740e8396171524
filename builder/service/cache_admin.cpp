#include "builder/service/cache_admin.hpp"

#include <algorithm>
#include <tuple>

#include "builder/service/resolver.hpp"
#include "builder/service/tuning.hpp"

namespace opforge::internal {

CacheSummary summarize(const Cache& cache, Freshness freshness) {
  CacheSummary summary{.problem = cache.refusal(), .capacity = cache.settings().capacity};
  for (const Store* store : cache.stores()) {
    if (summary.folders.empty() || is_folder(store->folder() / "v1")) {
      summary.folders.push_back(store->folder());
    }
    for (const IndexEntry& entry : store->entries(freshness)) {
      if (entry.labels.kind == probe_kind) {
        ++summary.probe_results;
      } else if (entry.labels.kind != tuning_kind) {
        ++summary.entries;
        summary.bytes += entry.file.bytes;
      }
    }
    const Statistics statistics = store->statistics(artifact_kind);
    summary.statistics.hits += statistics.hits;
    summary.statistics.stores += statistics.stores;
    summary.statistics.evictions += statistics.evictions;
    summary.statistics.copies += statistics.copies;
  }
  return summary;
}

std::vector<IndexEntry> list_kernels(const Cache& cache) {
  std::vector<IndexEntry> kernels;
  for (const Store* store : cache.stores()) {
    std::ranges::copy_if(store->entries(Freshness::reconciled), std::back_inserter(kernels),
                         [](const IndexEntry& entry) {
                           return entry.labels.kind != probe_kind &&
                                  entry.labels.kind != tuning_kind;
                         });
  }
  std::ranges::stable_sort(kernels, {}, [](const IndexEntry& entry) {
    const Labels& labels = entry.labels;
    return std::tuple(labels.name, Target::from_name(labels.target), labels.variant);
  });
  return kernels;
}

Cleanup maintain(const Cache& cache, Cleanup (Store::*action)() const) {
  Cleanup total;
  if (cache.settings().folder && cache.refusal()) {
    total.failures.push_back("the cache folder was left alone: " + *cache.refusal() + ".");
  }
  for (const Store* store : cache.stores()) {
    total += (store->*action)();
  }
  return total;
}

}  // namespace opforge::internal
