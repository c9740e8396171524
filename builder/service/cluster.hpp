#pragma once

#include <atomic>

#include "builder/compile/compiler.hpp"
#include "cache/remote/job_queue.hpp"
#include "cache/remote/remote_cache.hpp"

// On a remote, a request's key is the subject of its entries. Each form is an NVRTC's release, a
// dash and the toolchain's key, and holds an artifact. Each release has a queue of its own.
//
// A job's fields are the release and the request. A result's are `compiled` or `cached` and the
// artifact, or else an error's code and its message.

namespace opforge::internal {

struct ClusterStatus {
  std::string address;
  bool read_only = false;
  /// Why it cannot be used. If this is empty, the rest is known.
  std::string problem;
  RemoteCache::Usage usage;
  JobQueue::Length queue;
  std::vector<Worker> workers;
};

/// The other machines, as a node sees them through the remote. Threads may share it.
class Cluster {
 public:
  explicit Cluster(RemoteSettings settings) : server_(std::move(settings)) {}

  [[nodiscard]] static RemoteKey key_of(const Request& request, const Toolchain& toolchain);
  [[nodiscard]] const RemoteServer& server() const { return server_; }
  [[nodiscard]] RemoteCache cache() const { return RemoteCache(server_); }

  /// Where an artifact can be had with no NVRTC here.
  struct Offer {
    Request request;
    /// Those that the driver loads, the newest first.
    Strings forms;
    std::optional<CudaVersion> driver;
    /// Whether a worker may be asked.
    bool may_order;
  };
  /// For the first of the requests that the remote holds, or else the first that a worker builds.
  std::optional<Offer> offer(const std::vector<Request>& requests,
                             const std::optional<CudaVersion>& driver, bool may_order);

  struct Fetched {
    std::string artifact;
    /// A worker compiled it, at this call's asking.
    bool compiled = false;
  };
  /// It takes an outdated form only if there is no other, and no worker to ask.
  /// Throws a worker's error, or `no_compiler` if none answers.
  Fetched fetch(const Offer& offer);

  /// For work that has nowhere else to go. If it throws after the server has failed, it is done
  /// again once the server is back.
  void patiently(const std::function<void()>& work) const;

  /// The newest NVRTC with which a worker builds the target for this driver.
  std::optional<CudaVersion> release_for(const Target& target,
                                         const std::optional<CudaVersion>& driver);
  /// How many jobs the workers do at a time.
  std::size_t slots();
  /// Why there is no offer, as a sentence.
  [[nodiscard]] std::string explain() const;

  [[nodiscard]] ClusterStatus status() const;

 private:
  Fetched order(const Request& request, CudaVersion release);
  /// None if the server cannot be used.
  std::vector<Worker> workers();

  RemoteServer server_;
  /// Workers that start together with this node are waited for, until it has seen none come.
  std::atomic<bool> awaits_workers_ = true;
};

}  // namespace opforge::internal
