#pragma once

#include "ops/attention/work.cuh"
#include "ops/device/philox.cuh"

// Which weights dropout takes. That depends on the seed, the plane, the query and the key alone, so
// every pass and every path gets the same.
//
// A strip of queries and a strip of keys meet in a square, whose 256 decisions are 8 words. Byte t
// of word g is for the 8 elements that lane 4g + t has of it, with queries as rows. A warp draws
// four squares at a time, a word in each lane.

namespace opforge::attention {

/// Compares 32 random numbers with the threshold at once, from their lowest bits up. A number's low
/// byte only settles one case in 256, so it is borrowed: it is its neighbour's high byte, reversed.
__device__ inline unsigned draw_word(const Arguments& arguments, unsigned long long seed,
                                     uint4 counter) {
  const uint4 first = device::philox(counter, seed);
  const uint4 second = device::philox({counter.x, counter.y, counter.z, counter.w + 8}, seed);
  const unsigned random[8] = {first.x,  first.y,  first.z,  first.w,
                              second.x, second.y, second.z, second.w};
  unsigned below = 0;
#pragma unroll
  for (int bit = 0; bit < drop_bits; ++bit) {
    const unsigned is_zero =
        bit < 8 ? random[7 - bit] << 1 | random[7 - bit] >> 31 : random[bit - 8];
    below = (is_zero & below) | (arguments.drop_threshold[bit] & (is_zero | below));
  }
  return below;
}

/// One byte of one word of each of the four squares.
__device__ inline unsigned gather_bytes(unsigned own, int word, int byte) {
  const auto pair = [&](int square) {
    return __byte_perm(__shfl_sync(all_lanes, own, 8 * square + word),
                       __shfl_sync(all_lanes, own, 8 * square + 8 + word), 0x40 + 0x11 * byte);
  };
  return __byte_perm(pair(0), pair(2), 0x5410);
}

/// The lane's bytes, with keys as rows.
__device__ inline unsigned gather_transposed(unsigned own) {
  const int key = lane_index() / 4;
  const int query = lane_index() % 4 * 2;
  const auto of_key = [&](int word) {
    return gather_bytes(own, word, key / 2) >> key % 2 & 0x55555555U;
  };
  const unsigned bits = of_key(query) | of_key(query + 1) << 1;
  // The square's two quarters off the diagonal change places.
  return (bits & 0xc3c3c3c3U) | (bits << 2 & 0x30303030U) | (bits >> 2 & 0x0c0c0c0cU);
}

/// A bit for each of the lane's elements in a step.
template <bool ByKeys, int Step>
__device__ unsigned long long dropped_in(const Arguments& arguments, unsigned long long seed,
                                         int plane, int strip, const Columns<Step>& columns) {
  unsigned long long bits = 0;
#pragma unroll
  for (int place = 0; place < Columns<Step>::strips; place += 4) {
    const auto rows = static_cast<unsigned>(strip);
    const auto others = static_cast<unsigned>(columns.strip(place + lane_index() / 8));
    const unsigned own =
        draw_word(arguments, seed,
                  {ByKeys ? others : rows, ByKeys ? rows : others, static_cast<unsigned>(plane),
                   static_cast<unsigned>(lane_index() % 8)});
    const unsigned long long four =
        ByKeys ? gather_transposed(own) : gather_bytes(own, lane_index() / 4, lane_index() % 4);
    bits |= four << (8 * place);
  }
  return bits;
}

template <int Size>
__device__ void drop(Fragment<Size>& fragment, unsigned long long bits) {
#pragma unroll
  for (int element = 0; element < fragment.size; ++element) {
    fragment[element] = (bits >> element & 1) != 0 ? 0 : fragment[element];
  }
}

}  // namespace opforge::attention
