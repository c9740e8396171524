#include "ops/utils/concatenate.hpp"

#include <algorithm>
#include <vector>

#include "ops/host/thread_pool.hpp"

namespace opforge::internal {

void concatenate(std::byte* destination, std::span<const std::span<const std::byte>> parts) {
  // Less is not worth waking a thread for.
  constexpr std::size_t task_size = std::size_t{1} << 20;
  std::vector<std::size_t> ends;
  ends.reserve(parts.size());
  std::size_t total = 0;
  for (const auto part : parts) {
    ends.push_back(total += part.size());
  }
  run_on_host_threads((total + task_size - 1) / task_size, [&](std::size_t task) {
    std::size_t at = task * task_size;
    const std::size_t stop = std::min(at + task_size, total);
    for (auto index = std::ranges::upper_bound(ends, at) - ends.begin(); at < stop; ++index) {
      const std::size_t size = std::min(ends[index], stop) - at;
      std::ranges::copy(parts[index].last(ends[index] - at).first(size), destination + at);
      at += size;
    }
  });
}

}  // namespace opforge::internal
