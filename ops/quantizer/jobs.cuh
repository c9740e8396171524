#pragma once

#include "ops/device/philox.cuh"
#include "ops/quantizer/range.cuh"

// A job says where the numbers come from, and what becomes of them once their range is known.
// Groups and indices are the output's.

namespace opforge::quantizer {

inline constexpr float largest_float = 0x1.fffffep127F;
inline constexpr float second_largest_float = 0x1.fffffcp127F;

/// Takes a number to its level, before rounding, and back.
struct Coder {
  float scale;
  Grid grid;

  [[nodiscard]] __device__ float level_of(float value) const {
    return (value - grid.origin) * scale;
  }
  /// The same for an origin at one end of the range, whose width fp32 may not hold.
  [[nodiscard]] __device__ float far_level_of(float value) const {
    return fmaf(value, 0.5F, -0.5F * grid.origin) * (2 * scale);
  }
};

/// How many elements later the group lies in the input than in the output.
__device__ inline long long input_shift(const QuantizeArguments& arguments, long long group) {
  const Swizzle& swizzle = arguments.swizzle;
  if (swizzle.nodes == 0) {
    return 0;
  }
  const auto chunk = static_cast<unsigned>(divide(group, swizzle.chunk_groups).quotient);
  const unsigned rest = chunk / swizzle.nodes;
  const unsigned rank = chunk % swizzle.nodes * swizzle.devices + rest % swizzle.devices;
  const long long input_chunk = rank * swizzle.stages + rest / swizzle.devices;
  return (input_chunk - chunk) * swizzle.chunk_groups.value * arguments.group_size.value;
}

/// Whether what is loaded will be loaded again. If not, it is the first to leave the cache.
enum class Reuse : unsigned char { possible, none };

/// A group of an array.
template <typename T>
struct Numbers {
  using Held = Vector<T>;
  using Extremes = ExtremesOf<T>;
  static constexpr Holding holding = sizeof(T) == 2 ? holding_halves : holding_floats;
  const T* start;

  __device__ Numbers(const QuantizeArguments& arguments, long long group)
      : start(static_cast<const T*>(arguments.input) + input_shift(arguments, group)) {}

  [[nodiscard]] __device__ Held vector(long long index, Reuse reuse) const {
    return reuse == Reuse::none ? Held::load_streaming(start, index) : Held::load(start, index);
  }
  [[nodiscard]] __device__ float element(long long index) const {
    return device::to_float(start[index]);
  }
};

/// Signed levels, centred on zero or on the middle of the range.
template <typename T>
struct Packing {
  __device__ static Coder coder_for(const QuantizeArguments& arguments, const Range& range) {
    const float radius = range.radius(arguments.asymmetric);
    const float scale = radius == 0 ? 1 : arguments.reach / radius;
    // Past this, the step would lose precision, and then the scale would overflow.
    const float finite = scale > 0x1p126F ? 0x1p126F : scale;
    Grid grid{1 / finite, arguments.asymmetric ? range.middle() : 0};
    // The roundings so far may have put the lowest level just past the lowest float.
    if (sizeof(T) == 4 && arguments.asymmetric && isinf(grid.at(-arguments.reach))) {
      grid.origin = fmaf(arguments.reach, grid.step, -second_largest_float);
    }
    return {finite, grid};
  }

  __device__ static void describe(const QuantizeArguments& arguments, long long group,
                                  const Grid& grid) {
    if (arguments.asymmetric) {
      reinterpret_cast<float2*>(arguments.params)[group] = {grid.step, grid.origin};
    } else {
      arguments.params[group] = grid.step;
    }
  }

  /// Stores `count` values, the one `at` by `coder_of(at)`. Returns their levels plus `rounder`.
  template <typename CoderOf>
  __device__ static Floats store(const QuantizeArguments& arguments, long long index,
                                 const Floats& values, int count, const CoderOf& coder_of) {
    const Floats levels = each([&](int at) {
      const float level = fminf(coder_of(at).level_of(values[at]), arguments.reach - 1);
      // Only between fp32 numbers can the middle be so inexact that a level falls below the range.
      return (sizeof(T) == 4 ? fmaxf(level, -arguments.reach) : level) + rounder;
    });
    store_codes(arguments.output, arguments.bits, index, levels, count);
    return levels;
  }
};

template <typename T>
struct Pack : Packing<T> {
  using Source = Numbers<T>;
};

/// Replaces each number by its level's. Asymmetric levels count up from the minimum.
template <typename T>
struct Fake {
  using Source = Numbers<T>;

  __device__ static Coder coder_for(const QuantizeArguments& arguments, const Range& range) {
    // DeepSpeed widens the range by 1e-5, which also keeps it from being empty.
    const float radius = range.radius(arguments.asymmetric) + 0.5e-5F;
    const float reach = arguments.reach;
    return {reach / radius, {radius / reach, arguments.asymmetric ? -range.below : 0}};
  }

  __device__ static void describe(const QuantizeArguments&, long long, const Grid&) {}

  template <typename CoderOf>
  __device__ static void store(const QuantizeArguments& arguments, long long index,
                               const Floats& values, int count, const CoderOf& coder_of) {
    const float reach = arguments.reach;
    const float top = arguments.asymmetric ? 2 * reach - 1 : reach - 1;
    Floats levels = each([&](int at) { return coder_of(at).far_level_of(values[at]); });
    if (arguments.seed != nullptr) {
      const uint4 random =
          device::philox({static_cast<unsigned>(index), static_cast<unsigned>(index >> 32), 0, 0},
                         *arguments.seed);
      const unsigned words[4] = {random.x, random.y, random.z, random.w};
      levels = each([&](int at) {
        // 16 random bits as the fraction of a number from 1 to 2, in the middle of their interval.
        const unsigned fraction = (words[at / 2] >> at % 2 * 16 & 0xffff) << 7 | 0x40;
        const float lower = floorf(levels[at]);
        const bool rises = levels[at] - lower > __uint_as_float(0x3f800000U | fraction) - 1;
        return fminf(fmaxf(rises ? lower + 1 : lower, -reach), top);
      });
    } else if (arguments.asymmetric) {
      levels = each([&](int at) {
        const float lower = floorf(levels[at]);
        return levels[at] - lower >= 0.5F ? lower + 1 : lower;
      });
    } else {
      levels = each([&](int at) { return fminf(fmaxf(rintf(levels[at]), -reach), top); });
    }
    const Floats numbers = each([&](int at) {
      const float number = coder_of(at).grid.at(levels[at]);
      // The step's rounding may put the highest level just past the largest float.
      return sizeof(T) == 4 ? -larger(-number, -largest_float) : number;
    });
    store_numbers<T>(arguments.output, index, numbers, count);
  }
};

}  // namespace opforge::quantizer
