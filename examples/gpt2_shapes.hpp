#pragma once

#include <cstdint>
#include <vector>

/// The sizes of GPT-2 large's parameters. With its 36 layers: 436 tensors and 774M elements.
inline std::vector<std::int64_t> gpt2_large_sizes(int layers = 36) {
  constexpr std::int64_t width = 1280;
  std::vector<std::int64_t> sizes = {50257 * width, 1024 * width};
  for (int layer = 0; layer < layers; ++layer) {
    sizes.insert(sizes.end(), {width, width, 3 * width * width, 3 * width, width * width, width});
    sizes.insert(sizes.end(),
                 {width, width, 4 * width * width, 4 * width, 4 * width * width, width});
  }
  sizes.insert(sizes.end(), {width, width});
  return sizes;
}
