#include "support/parallel.hpp"

#include <system_error>
#include <vector>

#include "support/waiting.hpp"

namespace opforge::internal {

void run_on_threads(std::size_t threads, const std::function<void()>& run) {
  std::stop_source stop;
  std::vector<std::future<void>> others;  // Each joins its thread when it is dropped.
  try {
    while (others.size() + 1 < threads) {
      others.push_back(std::async(std::launch::async, [&] {
        const StopScope scope(stop.get_token());
        run();
      }));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // Out of threads: those that started do all the work.
  }
  try {
    run();
    Wait wait;
    for (auto& other : others) {
      wait.result_of(other);
    }
  } catch (...) {
    stop.request_stop();
    throw;
  }
}

}  // namespace opforge::internal
