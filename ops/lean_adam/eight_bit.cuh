#pragma once

#include "ops/device/row.cuh"
#include "ops/fused_adam/rule.cuh"
#include "ops/lean_adam/noise.cuh"
#include "ops/optimizer/table.cuh"

// Adam with 8-bit state. docs/optimizers.md has the format. A step changes the second moment by far
// less than one code, so each code is rounded at random, which keeps such changes on average.

namespace opforge::adam {

using device::each;
using device::Floats;
using device::vector_size;

/// Next to this number, fp32's last bit is worth 1.
inline constexpr float rounder = 0x1.8p23F;

__device__ inline float nearest(float value) {
  return value + rounder - rounder;
}

/// 8 codes, of which the first `count` exist.
template <typename Code, bool Whole>
struct Codes {
  Code* data;
  int count;

  [[nodiscard]] __device__ Floats load() const {
    Code codes[vector_size];
    if constexpr (Whole) {
      const uint2 words = *reinterpret_cast<const uint2*>(data);
      memcpy(codes, &words, sizeof words);
    } else {
#pragma unroll
      for (int at = 0; at < vector_size; ++at) {
        codes[at] = at < count ? data[at] : 0;
      }
    }
    return each([&](int at) { return static_cast<float>(codes[at]); });
  }

  /// Rounds each value to the nearest code.
  __device__ void store(const Floats& values) const {
    Code codes[vector_size];
#pragma unroll
    for (int at = 0; at < vector_size; ++at) {
      codes[at] = static_cast<Code>(__float_as_uint(values[at] + rounder));
      if (!Whole && at < count) {
        data[at] = codes[at];
      }
    }
    if constexpr (Whole) {
      uint2 words;
      memcpy(&words, codes, sizeof words);
      *reinterpret_cast<uint2*>(data) = words;
    }
  }
};

/// A 254th of the gap from a value of `T` to the next larger in size, and the inverse of that. So
/// the code 127 is half way to it, and the smallest step from there reaches the next value's codes.
template <typename T>
struct Unit {
  static constexpr unsigned digits = device::is_bf16<T> ? 7 : 10;
  /// fp16's gaps stop shrinking there. bf16's units must stay within fp32's range.
  static constexpr unsigned least_exponent = device::is_bf16<T> ? 9 + digits : 127 - 14;

  __device__ explicit Unit(float value)
      : gap(max(__float_as_uint(value) & 0x7f800000U, least_exponent << 23) - (digits << 23)) {}
  [[nodiscard]] __device__ float size() const { return __uint_as_float(gap) * (1.0F / 254); }
  [[nodiscard]] __device__ float inverse() const {
    return __uint_as_float((254U << 23) - gap) * 254;
  }

  unsigned gap;
};

/// The least that sqrt(exp_avg_sq) / |exp_avg| can be, by the Cauchy-Schwarz inequality.
__device__ inline float least_root_of(const Hyperparameters& hyper) {
  const float rest = fmaxf(1 - hyper.first.beta * hyper.first.beta / hyper.second.beta, 0);
  return sqrtf(hyper.second.one_minus_beta * rest) / hyper.first.one_minus_beta;
}

__device__ inline float quick_root(float value) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
  return root;
}

/// The largest size among the elements that share a scale, rounded up to bf16. Whole warps call it.
__device__ inline float scale_of(const Floats& values) {
  // The scale and its inverse must both be finite.
  float largest = 1e-30F;
#pragma unroll
  for (const float value : values.values) {
    largest = fmaxf(largest, fabsf(value));
  }
  static_assert(scaled_together == 4 * vector_size);
  return __uint_as_float((__float_as_uint(fminf(device::row_max(largest), 1e37F)) + 0xffffU) &
                         0xffff0000U);
}

/// Strictly between -1/2 and 1/2, from the `nth` ten bits.
__device__ inline float jitter(unsigned bits, int nth) {
  return __uint_as_float((bits >> 10 * nth << 13 & 0x7fe000U) | 0x3f801000U) - 1.5F;
}

template <typename T, bool Whole>
__device__ void update_vector(const LeanTensor& tensor, const Rule& rule, const Noise& noise,
                              float least_root, long long first) {
  constexpr bool is_compensated = sizeof(T) == 2;
  const int count =
      Whole ? vector_size : static_cast<int>(max(min(tensor.extent.count - first, 8LL), 0LL));
  const device::Row<T, Whole> params(tensor.param, first, count);
  const Codes<signed char, Whole> averages{static_cast<signed char*>(tensor.exp_avg) + first,
                                           count};
  const Codes<unsigned char, Whole> squares{static_cast<unsigned char*>(tensor.exp_avg_sq) + first,
                                            count};
  const Codes<signed char, Whole> compensations{tensor.compensation + first, count};
  const long long group = static_cast<unsigned long long>(first) / scaled_together;
  const auto stored_scale = [&](const unsigned short* scales) {
    return count > 0 ? to_float(device::Bf16{scales[group]}) : 0;
  };

  Floats param = params.load(0);
  const Floats grad = device::Row<T, Whole>(tensor.grad, first, count).load(0);
  Floats average = averages.load();
  Floats square = squares.load();
  const Floats compensation = is_compensated ? compensations.load() : Floats{};
  const float per_average = stored_scale(tensor.exp_avg_scale) * (1.0F / (127 * 127));
  const float per_square =
      stored_scale(tensor.exp_avg_sq_scale) * (1.0F / (255.0F * 255 * 255 * 255));
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    if constexpr (is_compensated) {
      param[at] += compensation[at] * Unit<T>(param[at]).size();
    }
    average[at] *= fabsf(average[at]) * per_average;
    square[at] = (square[at] * square[at]) * (square[at] * square[at]) * per_square;
    rule.apply(param[at], grad[at], average[at], square[at]);
  }

  const float average_scale = scale_of(average);
  const float square_scale = scale_of(square);
  // Each of the four threads has read the old scales by now.
  if (count > 0 && first % scaled_together == 0) {
    tensor.exp_avg_scale[group] = __float_as_uint(average_scale) >> 16;
    tensor.exp_avg_sq_scale[group] = __float_as_uint(square_scale) >> 16;
  }
  const float by_average = __fdividef(1, average_scale);
  const float by_square = __fdividef(1, square_scale);
  const Floats average_codes = each([&](int at) {
    const float size = quick_root(fminf(fabsf(average[at]) * by_average, 1));
    return nearest(copysignf(size, average[at]) * 127 + jitter(noise.at(first + at), 0));
  });
  averages.store(average_codes);
  // Rounded on its own, a small second moment could fall far below the first, and the next step
  // would be huge. So it keeps the least code that Adam itself could have beside the first's.
  const float per_code =
      quick_root(least_root * average_scale * quick_root(by_square)) * (255.0F / 127);
  squares.store(each([&](int at) {
    const float code = quick_root(quick_root(fminf(square[at] * by_square, 1))) * 255;
    const float least = fminf(fabsf(average_codes[at]) * per_code + 0.51F, 255);
    return fmaxf(code + jitter(noise.at(first + at), 1), least);
  }));
  params.store(0, param);
  if constexpr (is_compensated) {
    const Floats rounded = device::Vector<T>::rounded(param).widened();
    compensations.store(each([&](int at) {
      const float code = (param[at] - rounded[at]) * Unit<T>(rounded[at]).inverse();
      return fminf(fmaxf(code + jitter(noise.at(first + at), 2), -127), 127);
    }));
  }
}

template <typename T>
__global__ void __launch_bounds__(device::tile_threads, 3)
    update_lean(const LeanArguments arguments) {
  if (device::value_or(arguments.hyper.device_skip, 0.0F) != 0.0F) {
    return;
  }
  const int slot = slot_of(arguments.table, blockIdx.x);
  const LeanTensor& tensor = arguments.table.entries[slot];
  const Rule rule(arguments.hyper, tensor);
  const Noise noise(tensor);
  const float least_root = least_root_of(arguments.hyper);
  const auto address = [](const void* array) {
    return reinterpret_cast<unsigned long long>(array);
  };
  const bool is_aligned = (address(tensor.param) | address(tensor.grad) | address(tensor.exp_avg) |
                           address(tensor.exp_avg_sq) | address(tensor.compensation)) %
                              16 ==
                          0;
  constexpr int span = device::tile_threads * vector_size;
  long long start =
      1LL * (blockIdx.x - arguments.table.first_tile[slot]) * LeanArguments::rounds * span;
#pragma unroll 1
  for (int round = 0; round < LeanArguments::rounds && start < tensor.extent.count;
       ++round, start += span) {
    if (is_aligned && start + span <= tensor.extent.count) {
      update_vector<T, true>(tensor, rule, noise, least_root, start + threadIdx.x * vector_size);
    } else {
      update_vector<T, false>(tensor, rule, noise, least_root, start + threadIdx.x * vector_size);
    }
  }
}

}  // namespace opforge::adam
