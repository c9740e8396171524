#pragma once

#include "ops/device/dtypes.cuh"

// A warp's 16 rows of a matrix, spread over its registers as the tensor cores want them. Of each 8
// columns, lane `4 * g + t` holds columns 2t and 2t + 1, of row g and then of row g + 8.

namespace opforge::device {

inline constexpr unsigned all_lanes = 0xffffffffU;

__device__ inline int lane_index() {
  return static_cast<int>(threadIdx.x % 32);
}

/// Which of its two rows a lane's element is in.
__device__ constexpr int row_half(int element) {
  return element / 2 % 2;
}
__device__ inline int fragment_row(int half) {
  return lane_index() / 4 + 8 * half;
}
__device__ inline int fragment_column(int element) {
  return element / 4 * 8 + lane_index() % 4 * 2 + element % 2;
}

template <int Columns>
struct Fragment {
  static constexpr int size = Columns / 2;
  float values[size];

  __device__ float& operator[](int element) { return values[element]; }
  __device__ float operator[](int element) const { return values[element]; }

  /// Multiplies each of the lane's two rows by its own factor.
  __device__ void scale(const float (&factors)[2]) {
#pragma unroll
    for (int element = 0; element < size; ++element) {
      values[element] *= factors[row_half(element)];
    }
  }
};

template <typename T>
inline constexpr bool is_bf16 = false;
template <>
inline constexpr bool is_bf16<Bf16> = true;

/// Two 16-bit elements in a word, the first in its low half.
template <typename T>
__device__ unsigned pack_pair(float first, float second) {
#if OPFORGE_SM >= 80
  unsigned word = 0;
  if constexpr (is_bf16<T>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  }
  return word;
#else
  return from_float<T>(first).bits | static_cast<unsigned>(from_float<T>(second).bits) << 16;
#endif
}

/// A fragment in 16 bits. Each four words are the left operand of a product of depth 16.
template <typename T, int Columns>
struct NarrowFragment {
  unsigned words[Columns / 4];

  NarrowFragment() = default;
  __device__ explicit NarrowFragment(const Fragment<Columns>& wide) {
#pragma unroll
    for (int word = 0; word < Columns / 4; ++word) {
      words[word] = pack_pair<T>(wide[2 * word], wide[2 * word + 1]);
    }
  }
};

/// Over the four lanes that share a row.
__device__ inline float row_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(all_lanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(all_lanes, value, 2));
}
__device__ inline float row_sum(float value) {
  value += __shfl_xor_sync(all_lanes, value, 1);
  return value + __shfl_xor_sync(all_lanes, value, 2);
}

/// Left to itself, the compiler branches round each such store.
__device__ inline void store_words_if(bool condition, void* destination, unsigned first,
                                      unsigned second) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted st.global.v2.u32 [%1], {%2, %3}; "
      "}" ::"r"(condition ? 1 : 0),
      "l"(destination), "r"(first), "r"(second));
}

/// Stores one of each lane's two rows, up to `columns`, which is a multiple of 8. `row` is aligned
/// to 16 bytes. Every lane must call it; one whose row does not exist gives 0 columns.
template <typename T, int Columns>
__device__ void store_row(T* row, int columns, const Fragment<Columns>& fragment, int half) {
#pragma unroll
  for (int first = 0; first < Columns; first += sizeof(T) == 2 ? 16 : 8) {
    const int element = first / 2 + 2 * half;
    if constexpr (sizeof(T) == 2) {
      // Neighbours swap a pair, so that a row's four lanes write one whole sector.
      const bool odd = lane_index() % 2 == 1;
      const unsigned left = pack_pair<T>(fragment[element], fragment[element + 1]);
      const unsigned right = pack_pair<T>(fragment[element + 4], fragment[element + 5]);
      const unsigned other = __shfl_xor_sync(all_lanes, odd ? left : right, 1);
      const int column = first + (odd ? 8 : 0) + lane_index() % 4 / 2 * 4;
      store_words_if(column < columns, row + column, odd ? other : left, odd ? right : other);
    } else if (first < columns) {
      *reinterpret_cast<float2*>(row + first + fragment_column(0)) = {fragment[element],
                                                                      fragment[element + 1]};
    }
  }
}

}  // namespace opforge::device
