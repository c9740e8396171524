#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <stop_token>
#include <string>

#include "support/stopwatch.hpp"

// How a wait ends early. The library has no signal handler, so each wait wakes once a slice and
// calls `check_interruption`. What that throws is no Error, so it passes every handler that would
// retry or fall back, and only the destructors run: they kill a helper and release a lock.

namespace opforge::internal {

inline constexpr std::chrono::milliseconds wait_slice(50);

/// Has each check call `check`, which throws to end the wait. Python runs its signal handlers
/// there.
void set_interruption_check(void (*check)());

/// It may run the host's code, so never call it under a ForkBarrier.
void check_interruption();

struct Stopped {};

/// While it exists, this thread's waits throw Stopped once the token is stopped.
class StopScope {
 public:
  explicit StopScope(std::stop_token token);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

 private:
  std::stop_token outer_;
};

/// One wait. It can be interrupted, and after five seconds it says on stderr whom it is for.
class Wait {
 public:
  Wait() = default;
  /// `whom` completes "waiting for".
  explicit Wait(std::function<std::string()> whom) : whom_(std::move(whom)) {}

  /// Call it at least once a slice.
  void go_on();
  void sleep(std::chrono::duration<double> time);

  template <typename Result>
  Result result_of(std::future<Result>& future) {
    while (future.wait_for(wait_slice) != std::future_status::ready) {
      go_on();
    }
    return future.get();
  }

 private:
  std::function<std::string()> whom_;
  Stopwatch whole_;
  Stopwatch since_check_;
};

/// `process 4242 on node7`, for those who may have to wait for this one.
std::string own_process_name();
std::string host_name();

}  // namespace opforge::internal
