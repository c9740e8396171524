#pragma once

#include <chrono>

namespace opforge::internal {

class Stopwatch {
 public:
  [[nodiscard]] std::chrono::duration<double> elapsed() const {
    return std::chrono::steady_clock::now() - start_;
  }
  [[nodiscard]] double seconds() const { return elapsed().count(); }
  [[nodiscard]] double milliseconds() const { return 1e3 * seconds(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace opforge::internal
