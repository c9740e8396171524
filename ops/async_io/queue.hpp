#pragma once

#include <memory>
#include <mutex>

#include "ops/async_io/request.hpp"

namespace opforge::internal {

class Session;

/// See opforge::detail::AsyncIo. Its threads start with the first transfer, in a forked child
/// again. The destructor waits for every transfer.
class IoQueue {
 public:
  explicit IoQueue(const detail::IoSettings& settings);
  IoQueue(const IoQueue&) = delete;
  IoQueue& operator=(const IoQueue&) = delete;
  ~IoQueue();

  std::shared_ptr<IoRequest> start(const detail::Transfer& transfer);

 private:
  class Workers;
  Workers& workers();
  void forget_inherited_workers();

  detail::IoSettings settings_;
  std::mutex mutex_;
  std::unique_ptr<Workers> workers_;
  pid_t process_ = 0;
};

void check_async_io(Session& session, int device);

}  // namespace opforge::internal
