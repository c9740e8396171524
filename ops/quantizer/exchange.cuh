#pragma once

#include "ops/quantizer/jobs.cuh"

namespace opforge::quantizer {

/// Calls `use` with a value of the type.
template <typename Use>
__device__ auto with_type(Type type, const Use& use) {
  if (type == Type::fp32) {
    return use(0.0F);
  }
  return type == Type::fp16 ? use(device::F16{}) : use(device::Bf16{});
}

__device__ inline Floats vector_of(const void* array, Type type, long long index) {
  return with_type(type,
                   [&](auto zero) { return Vector<decltype(zero)>::load(array, index).widened(); });
}

__device__ inline float element_of(const void* array, Type type, long long element) {
  return with_type(type, [&](auto zero) {
    return device::to_float(static_cast<const decltype(zero)*>(array)[element]);
  });
}

/// Sums the parts at one vector. `Packed` holds a vector of codes.
template <typename Packed>
class PartSum {
 public:
  __device__ PartSum(const QuantizeArguments& arguments, long long index)
      : arguments_(arguments),
        codes_(static_cast<const Packed*>(arguments.addends.bytes) + index),
        params_(params_of(arguments.addends,
                          divide(index * vector_size, arguments.addends.group_size).quotient)) {}

  [[nodiscard]] __device__ Floats total() && {
    const int parts = arguments_.parts;
    float origins = 0;
    if (arguments_.addends.asymmetric) {
#pragma unroll 4
      for (int part = 0; part < parts; ++part) {
        origins += params_[1 + part * arguments_.part_params];
      }
    }
    Floats sums = each([&](int) { return origins; });
#pragma unroll 1
    for (int left = parts; left >= 8; left -= 8) {
      add_next<8>(sums);
    }
    if ((parts & 4) != 0) {
      add_next<4>(sums);
    }
    if ((parts & 2) != 0) {
      add_next<2>(sums);
    }
    if ((parts & 1) != 0) {
      add_next<1>(sums);
    }
    return sums;
  }

 private:
  /// All their loads are in flight together.
  template <int Count>
  __device__ void add_next(Floats& sums) {
    Packed packed[Count];
    float steps[Count];
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      packed[part] = *codes_;
      steps[part] = *params_;
      codes_ += arguments_.part_vectors;
      params_ += arguments_.part_params;
    }
    constexpr int bits = sizeof(Packed);
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      const Floats levels = levels_of(packed[part], 1U << (bits - 1));
      sums = each([&](int at) { return fmaf(levels[at], steps[part], sums[at]); });
    }
  }

  const QuantizeArguments& arguments_;
  const Packed* codes_;
  const float* params_;
};

/// ZeRO++'s steps: it packs an array or a sum of packed slices, and can carry what rounding loses
/// over to the next call (LoCo; Xie et al., 2024).
class Exchange : public Packing<float> {
 public:
  using Source = Exchange;
  using Held = Vector<float>;
  using Extremes = ExtremesOf<float>;
  static constexpr Holding holding = holding_sums;

  __device__ Exchange(const QuantizeArguments& arguments, long long group)
      : arguments_(arguments), input_shift_(input_shift(arguments, group)) {}

  [[nodiscard]] __device__ Held vector(long long index, Reuse /*reuse*/) const {
    Floats sums;
    if (arguments_.input != nullptr) {
      sums = vector_of(arguments_.input, arguments_.input_type, index + input_shift_ / vector_size);
    } else {
      sums = arguments_.bits == 8 ? PartSum<uint2>(arguments_, index).total()
                                  : PartSum<unsigned>(arguments_, index).total();
    }
    if (arguments_.error != nullptr) {
      add_to(sums, vector_of(arguments_.error, arguments_.error_type, index));
    }
    return Held::rounded(sums);
  }

  [[nodiscard]] __device__ float element(long long index) const {
    float sum = 0;
    if (arguments_.input != nullptr) {
      sum = element_of(arguments_.input, arguments_.input_type, index + input_shift_);
    }
#pragma unroll 1
    for (int part = 0; part < arguments_.parts; ++part) {
      sum += decode(arguments_.addends, part * part_size() + index);
    }
    if (arguments_.error != nullptr) {
      sum += element_of(arguments_.error, arguments_.error_type, index);
    }
    return sum;
  }

  template <typename CoderOf>
  __device__ static void store(const QuantizeArguments& arguments, long long index,
                               const Floats& values, int count, const CoderOf& coder_of) {
    const Floats levels = Packing::store(arguments, index, values, count, coder_of);
    if (arguments.error == nullptr) {
      return;
    }
    const Floats before = count == vector_size
                              ? vector_of(arguments.error, arguments.error_type, index)
                              : each([&](int at) {
                                  return element_of(arguments.error, arguments.error_type,
                                                    index * vector_size + min(at, count - 1));
                                });
    const Floats after = each([&](int at) {
      const float lost = values[at] - coder_of(at).grid.at(levels[at] - rounder);
      return arguments.error_decay * before[at] + (1 - arguments.error_decay) * lost;
    });
    with_type(arguments.error_type, [&](auto zero) {
      store_numbers<decltype(zero)>(arguments.error, index, after, count);
    });
  }

 private:
  [[nodiscard]] __device__ long long part_size() const {
    return arguments_.groups * arguments_.group_size.value;
  }

  const QuantizeArguments& arguments_;
  long long input_shift_;
};

}  // namespace opforge::quantizer
