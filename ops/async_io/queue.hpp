#pragma once

#include <memory>
#include <mutex>

#include "ops/async_io/request.hpp"

namespace opforge::internal {

class Session;

struct IoSettings {
  std::size_t block_size = 0;
  /// How many blocks each thread has in flight.
  std::size_t queue_depth = 0;
  std::size_t threads = 0;
};

/// Moves bytes between memory and files in the background. Threads may share it. Its own threads
/// start with the first transfer, in a forked child again. The destructor waits for every transfer.
class IoQueue {
 public:
  explicit IoQueue(const IoSettings& settings);
  IoQueue(const IoQueue&) = delete;
  IoQueue& operator=(const IoQueue&) = delete;
  ~IoQueue();

  /// Waits first for the earlier transfers whose result depends on the order of the two.
  std::shared_ptr<IoRequest> start(const Transfer& transfer);

 private:
  class Workers;
  Workers& workers();
  void forget_inherited_workers();

  IoSettings settings_;
  std::mutex mutex_;
  std::unique_ptr<Workers> workers_;
  pid_t process_ = 0;
};

void check_async_io(Session& session, int device);

}  // namespace opforge::internal
