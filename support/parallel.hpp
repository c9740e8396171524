#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace opforge::internal {

/// Calls `work(index, state)` for each index below `count`, on up to `threads` threads, the
/// caller's among them. Each thread has its own `State`. The first exception stops further work
/// and is rethrown. No thread outlives the call.
template <typename State, typename Work>
void parallel_for(std::size_t count, std::size_t threads, const Work& work) {
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  const auto run = [&] {
    try {
      State state;
      for (std::size_t index = next++; index < count; index = next++) {
        work(index, state);
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> others;
    for (std::size_t started = 1; started < std::min(threads, count); ++started) {
      try {
        others.emplace_back(run);
      } catch (const std::system_error&) {
        break;  // Out of threads: those that started do all the work.
      }
    }
    run();
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace opforge::internal
