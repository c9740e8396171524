#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>

#include "opforge/error.hpp"

namespace opforge::internal {

/// Calls `run` on up to so many threads, the caller's among them. If the caller's throws or is
/// interrupted, the others' waits are ended. No thread outlives the call.
void run_on_threads(std::size_t threads, const std::function<void()>& run);

/// Calls `work(index, state)` for each index below `count`, on up to `threads` threads. Each thread
/// has its own `State`. The first exception stops further work and is rethrown. After an Error, the
/// work in hand is finished first.
template <typename State, typename Work>
void parallel_for(std::size_t count, std::size_t threads, const Work& work) {
  if (count == 0) {
    return;
  }
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  run_on_threads(std::min(threads, count), [&] {
    try {
      State state;
      for (std::size_t index = next++; index < count; index = next++) {
        work(index, state);
      }
    } catch (const Error&) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    } catch (...) {
      next = count;
      throw;
    }
  });
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace opforge::internal
