#pragma once

namespace opforge::device {

/// 128 random bits for each counter: Philox 4x32 (Salmon et al., 2011), with the 7 rounds that are
/// the fewest to pass BigCrush.
__device__ inline uint4 philox(uint4 counter, unsigned long long seed) {
  auto key_low = static_cast<unsigned>(seed);
  auto key_high = static_cast<unsigned>(seed >> 32);
#pragma unroll
  for (int round = 0; round < 7; ++round) {
    const unsigned long long first = 0xd2511f53ULL * counter.x;
    const unsigned long long second = 0xcd9e8d57ULL * counter.z;
    counter = {
        static_cast<unsigned>(second >> 32) ^ counter.y ^ key_low, static_cast<unsigned>(second),
        static_cast<unsigned>(first >> 32) ^ counter.w ^ key_high, static_cast<unsigned>(first)};
    key_low += 0x9e3779b9U;
    key_high += 0xbb67ae85U;
  }
  return counter;
}

}  // namespace opforge::device
