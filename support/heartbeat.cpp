#include "support/heartbeat.hpp"

#include <condition_variable>
#include <mutex>

#include "support/error.hpp"
#include "support/log.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {

Heartbeat::Heartbeat(std::chrono::milliseconds interval, std::function<void()> beat) {
  const auto run = [interval, beat = std::move(beat)](const std::stop_token& stop) {
    const StopScope scope(stop);
    std::mutex mutex;
    std::condition_variable_any stopping;
    std::unique_lock lock(mutex);
    while (!stopping.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      try {
        beat();
      } catch (const Error& error) {
        log_debug("{}", error.what());
      } catch (const Stopped&) {
        return;
      }
    }
  };
  try {
    thread_ = std::jthread(run);
  } catch (const std::system_error& error) {
    log_debug("there is no thread for a heartbeat: {}", error.what());
  }
}

}  // namespace opforge::internal
