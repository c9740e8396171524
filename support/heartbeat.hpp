#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace opforge::internal {

/// Calls `beat` after each `interval`, on a thread of its own, for as long as it exists. An Error
/// from one beat is logged, and the next comes all the same.
class Heartbeat {
 public:
  Heartbeat(std::chrono::milliseconds interval, std::function<void()> beat);

 private:
  std::jthread thread_;
};

}  // namespace opforge::internal
