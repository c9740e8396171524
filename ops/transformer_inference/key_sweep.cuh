#pragma once

#include "ops/device/exponential.cuh"
#include "ops/transformer_inference/result.cuh"
#include "ops/transformer_inference/workers.cuh"

namespace opforge::decoder {

using device::each;
using device::Floats;
using device::Vector;
using device::vector_size;

/// Finite, so that a difference of two is never NaN.
inline constexpr float lowest_score = -1e30F;

/// Some keys of one head, with their values.
template <typename T>
struct KeyRange {
  const T* keys;
  const T* values;
  int size;
  int end;
  /// The new token's slot. Its key and value are in shared memory.
  int newest;
};

/// One warp's attention of up to 8 queries, to `turn_keys` keys at a time. The queries are the
/// upper rows of the tensor cores' left operand. Keys and values go straight to the registers.
template <typename T, int Width>
class KeySweep {
 public:
  static constexpr int turn_keys = Width == 64 ? 32 : 16;

  __device__ explicit KeySweep(const KeyRange<T>& range) : range_(range) {}

  /// Starts to load the first turn. That needs nothing of this step.
  __device__ void start(int first) {
    first_ = first;
    fetch_keys(first);
    if constexpr (fetches_ahead) {
      fetch_values(first);
    }
  }

  /// Takes that turn, and one every `stride` keys after it. `query` is the lane's. The new key is
  /// at `newest`, and its value follows it.
  __device__ void run(int stride, const T* query, const T* newest, float scale, float softcap) {
    const auto patch_from = [&](const T* source) {
      return [source, this](uint4& word, int key, int column) {
        if (first_ + key == range_.newest && column < range_.size) {
          word = *reinterpret_cast<const uint4*>(source + column);
        }
      };
    };
    for (; first_ < range_.end; first_ += stride) {
      const bool has_newest = range_.newest < first_ + turn_keys;
      const bool has_next = first_ + stride < range_.end;
      if (has_newest) {
        for_keys(patch_from(newest));
      }
      float2 scores[turn_keys / 8];
      score(scores, query);
      if constexpr (!fetches_ahead) {
        fetch_values(first_);
      } else if (has_next) {
        fetch_keys(first_ + stride);
      }
      unsigned weights[turn_keys / 8];
      weigh(weights, scores, scale, softcap);
      if (has_newest) {
        for_values(patch_from(newest + range_.size));
      }
      add_values(weights);
      if constexpr (!fetches_ahead) {
        fetch_keys(first_ + stride);
      } else if (has_next) {
        fetch_values(first_ + stride);
      }
    }
  }

  /// The lane's query's part; see AttentionTeams. Every lane calls it, some with null.
  __device__ void store(float* part) const {
    const float total = device::row_sum(total_);
    if (part == nullptr) {
      return;
    }
#pragma unroll
    for (int at = 0; at < Width / 32; ++at) {
      const int column = at / 2 * 64 + (2 * lane_quarter() + at % 2) * vector_size;
      if (column < range_.size) {
        Vector<float>::rounded(sums_[at / 2][at % 2]).store(part + column, 0);
      }
    }
    if (lane_quarter() == 0) {
      part[range_.size] = largest_;
      part[range_.size + 1] = total;
    }
  }

 private:
  /// The widest heads have no registers for keys and values at once.
  static constexpr bool fetches_ahead = Width < widest_head;

  [[nodiscard]] __device__ auto loader(const T* array, int first) const {
    return [turn = array + static_cast<long long>(first) * range_.size, size = range_.size,
            left = min(range_.end, range_.newest) - first](uint4& word, int key, int column) {
      const auto* place = reinterpret_cast<const uint4*>(turn + key * size + column);
      word = key < left && column < size ? __ldcg(place) : uint4{};
    };
  }
  __device__ void fetch_keys(int first) { for_keys(loader(range_.keys, first)); }
  __device__ void fetch_values(int first) { for_values(loader(range_.values, first)); }

  /// Both call `visit(word, key within the turn, column)`.
  template <typename Visit>
  __device__ void for_keys(const Visit& visit) {
#pragma unroll
    for (int eight = 0; eight < turn_keys / 8; ++eight) {
#pragma unroll
      for (int at = 0; at < Width / 32; ++at) {
        visit(keys_[eight][at], 8 * eight + lane_row(), 32 * at + 8 * lane_quarter());
      }
    }
  }
  template <typename Visit>
  __device__ void for_values(const Visit& visit) {
#pragma unroll
    for (int nth = 0; nth < turn_keys / 4; ++nth) {
#pragma unroll
      for (int at = 0; at < Width / 64; ++at) {
        visit(values_[nth][at], nth / 2 * 8 + 2 * lane_quarter() + nth % 2,
              64 * at + 8 * lane_row());
      }
    }
  }

  __device__ void score(float2 (&scores)[turn_keys / 8], const T* query) const {
    float4 sums[turn_keys / 8] = {};
#pragma unroll
    for (int at = 0; at < Width / 32; ++at) {
      const int column = 32 * at + 8 * lane_quarter();
      const uint4 q =
          column < range_.size ? *reinterpret_cast<const uint4*>(query + column) : uint4{};
#pragma unroll
      for (int eight = 0; eight < turn_keys / 8; ++eight) {
        const uint4 k = keys_[eight][at];
        sums[eight] = multiply_add<T>(sums[eight], {q.x, 0, q.y, 0}, {k.x, k.y});
        sums[eight] = multiply_add<T>(sums[eight], {q.z, 0, q.w, 0}, {k.z, k.w});
      }
    }
#pragma unroll
    for (int eight = 0; eight < turn_keys / 8; ++eight) {
      scores[eight] = {sums[eight].x, sums[eight].y};
    }
  }

  /// It rescales the sums, since the largest score may rise. A turn has at least one key.
  __device__ void weigh(unsigned (&weights)[turn_keys / 8], float2 (&scores)[turn_keys / 8],
                        float scale, float softcap) {
    if (softcap > 0) {
#pragma unroll
      for (float2& pair : scores) {
        pair = {capped(pair.x * scale, softcap), capped(pair.y * scale, softcap)};
      }
    }
    const float factor = softcap > 0 ? device::log2_e : scale * device::log2_e;
    float largest = largest_;
#pragma unroll
    for (int at = 0; at < turn_keys / 4; ++at) {
      float& score = at % 2 == 0 ? scores[at / 2].x : scores[at / 2].y;
      const bool exists = first_ + at / 2 * 8 + 2 * lane_quarter() + at % 2 < range_.end;
      score = exists ? score * factor : lowest_score;
      largest = fmaxf(largest, score);
    }
    largest = device::row_max(largest);
    const float correction = device::power_of_two(largest_ - largest);
    largest_ = largest;
    total_ *= correction;
#pragma unroll
    for (int at = 0; at < Width / 32; ++at) {
      Floats& sums = sums_[at / 2][at % 2];
      sums = each([&](int index) { return sums[index] * correction; });
    }
#pragma unroll
    for (int eight = 0; eight < turn_keys / 8; ++eight) {
      const float first = device::power_of_two(scores[eight].x - largest);
      const float second = device::power_of_two(scores[eight].y - largest);
      total_ += first + second;
      weights[eight] = device::pack_pair<T>(first, second);
    }
  }

  /// Product number `index` takes that element of each lane's vectors as its column.
  __device__ void add_values(const unsigned (&weights)[turn_keys / 8]) {
#pragma unroll
    for (int at = 0; at < Width / 64; ++at) {
#pragma unroll
      for (int index = 0; index < vector_size; ++index) {
        const auto pair_of = [&](int eight) {
          const auto word = [&](uint4 vector) {
            const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
            return words[index / 2];
          };
          return __byte_perm(word(values_[2 * eight][at]), word(values_[2 * eight + 1][at]),
                             index % 2 == 0 ? 0x5410 : 0x7632);
        };
        float4 sum{sums_[at][0][index], sums_[at][1][index], 0, 0};
#pragma unroll
        for (int eight = 0; eight < turn_keys / 8; eight += 2) {
          sum = multiply_add<T>(sum, {weights[eight], 0, weights[eight + 1], 0},
                                {pair_of(eight), pair_of(eight + 1)});
        }
        sums_[at][0][index] = sum.x;
        sums_[at][1][index] = sum.y;
      }
    }
  }

  KeyRange<T> range_;
  int first_ = 0;
  uint4 keys_[turn_keys / 8][Width / 32];
  uint4 values_[turn_keys / 4][Width / 64];
  Floats sums_[Width / 64][2] = {};
  float largest_ = lowest_score;
  float total_ = 0;
};

}  // namespace opforge::decoder
