#pragma once

#include "ops/transformer_inference/tiles.cuh"

// A worker's half of a chunk, times the inputs. The weights are the tensor cores' left operand, and
// each 8 sequences are a right one. The order of a sum's terms is free, so of codes a lane takes 16
// neighbours, which it loads at once.

namespace opforge::decoder {

template <typename Word>
__device__ Word word_at(const void* place) {
  return *static_cast<const Word*>(place);
}

/// Two of four int8 codes, exactly.
template <typename T>
__device__ unsigned widened_codes(unsigned codes, int pair) {
#if OPFORGE_HAS_CP_ASYNC
  const unsigned apart = __byte_perm(codes, 0, pair == 0 ? 0x4140 : 0x4342);
  unsigned result = 0;
  if constexpr (device::is_bf16<T>) {
    // 128 plus the low 7 bits, and -128 or with the sign bit -256.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(result)
        : "r"((apart & 0x007f007fU) | 0x43004300U), "r"(ones<T>),
          "r"((apart & 0x00800080U) | 0xc300c300U));
  } else {
    // 1,152 plus the code, and -1,152.
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(apart ^ 0x64806480U), "r"(0xe480e480U));
  }
  return result;
#else
  return device::pack_pair<T>(static_cast<signed char>(codes >> 16 * pair),
                              static_cast<signed char>(codes >> (16 * pair + 8)));
#endif
}

/// The int4 codes in the low bits of each half, plus `raised_by`. That takes one instruction.
template <typename T>
__device__ unsigned raised_codes(unsigned codes) {
  unsigned result = 0;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0x6a;"
      : "=r"(result)
      : "r"(codes), "r"(device::is_bf16<T> ? 0x43084308U : 0x64086408U));
  return result;
}
template <typename T>
inline constexpr float raised_by = device::is_bf16<T> ? 128 + 8 : 1024 + 8;

/// The sums of one tile, for `Eights` times 8 sequences.
template <typename T, Format TheFormat, int Eights>
class TileSums {
 public:
  /// `rows` has the staged inputs, `stride` bytes apart. A sequence past the batch repeats the
  /// last.
  __device__ TileSums(const char* rows, int stride, int batch, int group_shift) : batch_(batch) {
    const int lane = lane_index();
    const int first = warp_index() % 2 * worker_inputs(TheFormat);
    int row = lane % 8;
    int column = first + lane / 8 * 8;
    if constexpr (is_quantized(TheFormat)) {
      row = lane / 4;
      column = first + lane % 4 * 16;
      weights_ = row * chunk_stride(TheFormat) + column * weight_bits(TheFormat) / 8;
      scales_ = scale_offset<TheFormat>(first >> group_shift, row);
      is_wide_ = group_shift > 6;
    } else if constexpr (TheFormat == Format::transposed) {
      weights_ = transposed_offset(first + lane / 16 * 8 + row, lane / 8 % 2);
    } else {
      weights_ = lane % 16 * chunk_stride(TheFormat) + 2 * (first + lane / 16 * 8);
    }
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      inputs_[eight] = rows + min(8 * eight + row, batch - 1) * stride + 2 * column;
    }
  }

  /// `start` is the chunk's first input among the staged ones.
  __device__ void add(const char* slot, int start) {
    const char* inputs[Eights];
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      inputs[eight] = inputs_[eight] + 2 * start;
    }
    constexpr int together = is_quantized(TheFormat) ? least_group : 32;
#pragma unroll
    for (int nth = 0; nth < worker_inputs(TheFormat) / together; ++nth) {
      if constexpr (TheFormat == Format::int8) {
        add_int8(slot, inputs, nth);
      } else if constexpr (TheFormat == Format::int4) {
        add_int4(slot, inputs, nth);
      } else {
        add_floats(slot, inputs, nth);
      }
    }
  }

  /// Writes them as [sequence, output], and starts again at zero.
  __device__ void take(float* sums) {
#pragma unroll
    for (int at = 0; at < 2 * Eights; ++at) {
      const int sequence = at / 2 * 8 + 2 * lane_quarter() + at % 2;
      const float4 first = sums_[0][at / 2];
      const float4 second = sums_[1][at / 2];
      if (sequence < batch_) {
        float* place = sums + sequence * tile_outputs + lane_row();
        place[0] = at % 2 == 0 ? first.x + second.x : first.y + second.y;
        place[half_outputs] = at % 2 == 0 ? first.z + second.z : first.w + second.w;
      }
    }
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      sums_[0][eight] = sums_[1][eight] = {};
    }
  }

 private:
  using Inputs = const char* [Eights];

  /// Of the lane's upper or lower output, for the `nth` 64 inputs.
  template <typename Word>
  __device__ Word codes_of(const char* slot, int nth, int half) const {
    return word_at<Word>(slot + weights_ + half * half_outputs * chunk_stride(TheFormat) +
                         nth * least_group * weight_bits(TheFormat) / 8);
  }
  template <typename Scale>
  __device__ Scale scale_of(const char* slot, int nth, int half) const {
    const int group = is_wide_ ? nth / 2 : nth;
    return word_at<Scale>(slot + scales_ +
                          (group * tile_outputs + half * half_outputs) * sizeof(Scale));
  }

  __device__ void add_floats(const char* slot, const Inputs& inputs, int nth) {
    constexpr bool is_transposed = TheFormat == Format::transposed;
    constexpr int step = 16 * (is_transposed ? 2 * tile_outputs : 2);
    const uint4 first = load_matrices<is_transposed>(slot + weights_ + 2 * nth * step);
    const uint4 second = load_matrices<is_transposed>(slot + weights_ + (2 * nth + 1) * step);
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      const uint4 x = load_matrices(inputs[eight] + 64 * nth);
      sums_[0][eight] = multiply_add<T>(sums_[0][eight], first, {x.x, x.y});
      sums_[1][eight] = multiply_add<T>(sums_[1][eight], second, {x.z, x.w});
    }
  }

  __device__ void add_int8(const char* slot, const Inputs& inputs, int nth) {
    const auto upper = codes_of<uint4>(slot, nth, 0);
    const auto lower = codes_of<uint4>(slot, nth, 1);
    const auto widened = [](unsigned of_upper, unsigned of_lower) {
      return uint4{widened_codes<T>(of_upper, 0), widened_codes<T>(of_lower, 0),
                   widened_codes<T>(of_upper, 1), widened_codes<T>(of_lower, 1)};
    };
    const uint4 codes[] = {widened(upper.x, lower.x), widened(upper.y, lower.y),
                           widened(upper.z, lower.z), widened(upper.w, lower.w)};
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      float4 part{};
#pragma unroll
      for (int at = 0; at < 2; ++at) {
        const auto x = word_at<uint4>(inputs[eight] + 2 * least_group * nth + 16 * at);
        part = multiply_add<T>(part, codes[2 * at], {x.x, x.y});
        part = multiply_add<T>(part, codes[2 * at + 1], {x.z, x.w});
      }
      add_scaled(sums_[nth % 2][eight], part, scale_of<float>(slot, nth, 0),
                 scale_of<float>(slot, nth, 1));
    }
  }

  /// A weight is step * code + origin. So a group adds step * sum(code x) + origin * sum(x).
  __device__ void add_int4(const char* slot, const Inputs& inputs, int nth) {
    const uint2 rows[] = {codes_of<uint2>(slot, nth, 0), codes_of<uint2>(slot, nth, 1)};
    const auto upper = scale_of<float2>(slot, nth, 0);
    const auto lower = scale_of<float2>(slot, nth, 1);
    float4 products[Eights] = {};
    float4 totals[Eights] = {};
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      // A byte's earlier code is in its high half, so these are for the inputs i and i + 4.
      const unsigned of_upper = (at < 2 ? rows[0].x : rows[0].y) >> at % 2 * 8;
      const unsigned of_lower = (at < 2 ? rows[1].x : rows[1].y) >> at % 2 * 8;
      const uint4 codes{raised_codes<T>(of_upper >> 4), raised_codes<T>(of_lower >> 4),
                        raised_codes<T>(of_upper), raised_codes<T>(of_lower)};
#pragma unroll
      for (int eight = 0; eight < Eights; ++eight) {
        const auto x = word_at<uint4>(inputs[eight] + 2 * least_group * nth + at / 2 * 16);
        const uint2 pairs = at % 2 == 0 ? uint2{x.x, x.z} : uint2{x.y, x.w};
        products[eight] = multiply_add<T>(
            products[eight], codes,
            {__byte_perm(pairs.x, pairs.y, 0x5410), __byte_perm(pairs.x, pairs.y, 0x7632)});
        totals[eight] = multiply_add<T>(totals[eight], {ones<T>, ones<T>, ones<T>, ones<T>},
                                        at % 2 == 0 ? uint2{x.x, x.y} : uint2{x.z, x.w});
      }
    }
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      add_scaled(sums_[nth % 2][eight], products[eight], upper.x, lower.x);
      add_scaled(sums_[nth % 2][eight], totals[eight], upper.y - raised_by<T> * upper.x,
                 lower.y - raised_by<T> * lower.x);
    }
  }

  __device__ static void add_scaled(float4& sum, float4 part, float upper, float lower) {
    sum = {sum.x + part.x * upper, sum.y + part.y * upper, sum.z + part.z * lower,
           sum.w + part.w * lower};
  }

  /// Where the lane's own start, in a slot and among the staged inputs.
  int weights_;
  int scales_ = 0;
  Inputs inputs_;
  /// Whether a group has 128 weights.
  bool is_wide_ = false;
  int batch_;
  /// There are two, so that one product need not wait for the one before it.
  float4 sums_[2][Eights] = {};
};

}  // namespace opforge::decoder
