#include "builder/report/cluster_status.hpp"

#include <ranges>

#include "support/format.hpp"

namespace opforge::internal {

std::optional<ClusterStatus> cluster_status(Resolver& resolver) {
  if (const auto& problem = resolver.settings().remote_problem) {
    return ClusterStatus{.problem = *problem};
  }
  const Cluster* cluster = resolver.cluster();
  return cluster == nullptr ? std::nullopt : std::optional(cluster->status());
}

Strings releases_of(const Worker& worker) {
  const auto releases = worker.abilities | std::views::keys;
  return {releases.begin(), releases.end()};
}

Json json_of(const std::optional<ClusterStatus>& status) {
  if (!status) {
    return nullptr;
  }
  const bool answers = status->problem.empty();
  const auto known = [&](const Json& value) { return answers ? value : Json(); };
  Json workers = Json::array();
  for (const Worker& worker : status->workers) {
    workers.push_back(
        {{"name", worker.name}, {"slots", worker.slots}, {"nvrtc", releases_of(worker)}});
  }
  return {{"address", status->address.empty() ? Json() : Json(status->address)},
          {"read_only", status->read_only},
          {"answers", answers},
          {"problem", answers ? Json() : Json(status->problem)},
          {"hits", known(status->usage.hits)},
          {"stores", known(status->usage.stores)},
          {"server_bytes", known(status->usage.bytes)},
          {"waiting", known(status->queue.waiting)},
          {"running", known(status->queue.running)},
          {"workers", workers}};
}

std::string summary_of(const ClusterStatus& status) {
  if (status.address.empty()) {
    return "not used: " + status.problem;
  }
  if (!status.problem.empty()) {
    return formatted("{} does not answer: {}", status.address, status.problem);
  }
  return formatted("{} answers, with {} worker{}{}{}", status.address, status.workers.size(),
                   status.workers.size() == 1 ? "" : "s", status.read_only ? "; read only" : "",
                   status.usage.is_full ? "; full" : "");
}

}  // namespace opforge::internal
