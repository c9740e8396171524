#pragma once

#include <functional>
#include <map>

#include "cache/remote/server.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

struct Worker {
  std::string name;
  /// The jobs that it does at a time.
  std::int64_t slots = 0;
  /// By the name of each queue that it serves, what it can do there.
  std::map<std::string, std::string> abilities;
};

struct Job {
  std::string queue;
  std::string id;
  std::string key;
};

/// Jobs that nodes hand to workers, through Redis streams. A job is queued once, however many nodes
/// want it. Every call throws if the server cannot be used.
class JobQueue {
 public:
  explicit JobQueue(const RemoteServer& server) : server_(server) {}

  /// Those that are alive, and have this secret.
  [[nodiscard]] std::vector<Worker> workers() const;

  /// The names of those that serve the queue.
  [[nodiscard]] Strings serving(const std::string& queue) const;

  struct Length {
    std::int64_t waiting = 0;
    std::int64_t running = 0;
  };
  [[nodiscard]] Length length() const;

  struct Answer {
    std::string result;
    /// This call queued the job.
    bool was_first = false;
  };
  /// Waits for a worker's result. It bears with a server or with workers that are away for five
  /// leases, and queues the job again if it was lost.
  [[nodiscard]] Answer order(const std::string& queue, const Digest& key,
                             const std::string& request) const;

  // The rest is for workers.

  /// It holds for a lease.
  void announce(const Worker& worker) const;
  void withdraw(const Worker& worker) const;

  /// The job of a dead worker, or else up to one from each queue. It waits a moment for those.
  [[nodiscard]] std::vector<Job> take(const Strings& queues) const;
  /// Keeps them from other workers for another lease.
  void keep(const std::vector<Job>& jobs) const;

  struct Attempt {
    std::string request;
    /// From 1.
    std::int64_t number;
  };
  /// Nothing if the job has expired or is not genuine, and then it is dropped.
  [[nodiscard]] std::optional<Attempt> begin(const Job& job) const;
  void finish(const Job& job, const std::string& result) const;
  /// With no result. The nodes that wait for it queue it again.
  void drop(const Job& job) const;

 private:
  [[nodiscard]] std::string stream_of(const std::string& queue) const;
  [[nodiscard]] std::string hash_of(const Job& job) const;
  [[nodiscard]] std::string result_of(const Job& job) const;
  [[nodiscard]] std::string queues() const;
  [[nodiscard]] std::vector<Worker> workers_in(const Reply& reply) const;
  [[nodiscard]] std::string member_for(const Worker& worker) const;
  /// Sets the job's id, and says whether that is new.
  bool submit(Job& job, const std::string& request) const;
  /// The same, but it sits out a pause of the server.
  bool submit_patiently(Job& job, const std::string& request) const;
  void remove(const Job& job, const std::string& sealed_result) const;

  const RemoteServer& server_;
};

}  // namespace opforge::internal
