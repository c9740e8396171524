#pragma once

#include "builder/service/resolver.hpp"
#include "support/json.hpp"

// The remote, as the report and `cache stats` show it.

namespace opforge::internal {

/// Nothing unless OPFORGE_REMOTE is set. If that is malformed, there is no address.
std::optional<ClusterStatus> cluster_status(Resolver& resolver);

/// Null for nothing.
Json json_of(const std::optional<ClusterStatus>& status);

/// `redis://host:6379 answers, with 2 workers`.
std::string summary_of(const ClusterStatus& status);

Strings releases_of(const Worker& worker);

}  // namespace opforge::internal
