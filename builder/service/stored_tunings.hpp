#pragma once

#include <functional>

#include "builder/service/resolver.hpp"
#include "builder/service/tuning.hpp"

// Where the results of tuning are kept. Each is an encoded Tuning. A bundle's comes first. The
// remote's comes before the cache's, so that a node which once tuned alone agrees with the others.

namespace opforge::internal {

std::optional<std::string> find_tuning(Resolver& resolver, const Digest& key);

/// Of all the threads, processes and nodes that ask for a missing key, one runs `tune`.
std::string find_or_tune(Resolver& resolver, const Digest& key,
                         const std::function<std::string()>& tune);

/// Puts it into the cache, in place of any other.
void keep_tuning(Cache& cache, const Digest& key, const std::string& bytes);

struct StoredTuning {
  Tuning tuning;
  /// The bundle or the cache that holds it.
  Path folder;
};

/// By op, kernel, GPU and key. One that cannot be read costs a warning.
std::vector<StoredTuning> list_tunings(Resolver& resolver);

}  // namespace opforge::internal
