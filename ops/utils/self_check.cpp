#include <algorithm>
#include <random>
#include <vector>

#include "ops/utils/concatenate.hpp"
#include "support/error.hpp"

namespace opforge::internal {

void check_utils(Session& /*session*/, int /*device*/) {
  std::vector<std::byte> source(3'000'001);
  std::minstd_rand generator(source.size());
  std::ranges::generate(source, [&] { return static_cast<std::byte>(generator()); });

  // An empty part, several that share a thread, and one that is split between threads.
  std::vector<std::span<const std::byte>> parts;
  std::vector<std::byte> expected;
  for (const std::size_t size : {7, 0, 4099, 2'500'003, 1}) {
    parts.emplace_back(std::span(source).last(size));
    expected.insert(expected.end(), parts.back().begin(), parts.back().end());
  }
  std::vector<std::byte> result(expected.size());
  concatenate(result.data(), parts);
  if (const auto wrong = std::ranges::mismatch(result, expected).in1; wrong != result.end()) {
    fail(ErrorCode::wrong_result, "byte {} of the flattened tensors is wrong",
         wrong - result.begin());
  }
}

}  // namespace opforge::internal
