#pragma once

#include <map>
#include <mutex>

#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// What a worker tells the nodes that it can do. It follows the machine's NVRTCs, which may be
/// upgraded while the worker runs. Threads may share it.
class WorkerNotice {
 public:
  /// Throws if there is no NVRTC.
  WorkerNotice(Resolver& resolver, const JobQueue& jobs, Worker self);

  /// One for each release of NVRTC.
  [[nodiscard]] Strings queues() const;
  [[nodiscard]] std::optional<NvrtcInstall> nvrtc(const std::string& release) const;

  /// Looks at the NVRTCs again, and announces the worker for a lease.
  void renew();
  void withdraw() const;

 private:
  /// Returns what is wrong with those that cannot be used.
  std::string survey();
  [[nodiscard]] Worker described() const;

  Resolver& resolver_;
  const JobQueue& jobs_;
  Worker self_;

  /// It is held while the server is told, and `mutex_` is not.
  std::mutex renewing_;
  /// Of each library that the last survey found.
  Strings identities_;

  mutable std::mutex mutex_;
  std::map<std::string, NvrtcInstall> nvrtcs_;
};

}  // namespace opforge::internal
