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

/// ZeRO++'s steps: it packs an array or a sum of packed slices, and can carry what rounding loses
/// over to the next call (LoCo; Xie et al., 2024).
class Exchange : public Packing<float> {
 public:
  using Source = Exchange;
  using Held = Vector<float>;
  using Extremes = ExtremesOf<float>;

  __device__ Exchange(const QuantizeArguments& arguments, long long group)
      : arguments_(arguments),
        start_(group * arguments.group_size.value),
        input_start_(input_start(arguments, group)) {}

  [[nodiscard]] __device__ Held vector(long long index) const {
    Floats sums{};
    if (arguments_.input != nullptr) {
      sums = vector_of(arguments_.input, arguments_.input_type, input_start_ / vector_size + index);
    }
    const Codes& addends = arguments_.addends;
    long long at_vector = start_ / vector_size + index;
    Division place = divide(at_vector * vector_size, addends.group_size);
#pragma unroll 4
    for (int part = 0; part < arguments_.parts; ++part) {
      const Floats levels = levels_of(addends, load_codes(addends, at_vector));
      const Grid grid = signed_grid_of(addends, place.quotient);
      sums = each([&](int at) { return sums[at] + grid.at(levels[at]); });
      at_vector += part_size() / vector_size;
      advance(place, addends);
    }
    if (arguments_.error != nullptr) {
      add_to(sums,
             vector_of(arguments_.error, arguments_.error_type, start_ / vector_size + index));
    }
    return Held::rounded(sums);
  }

  [[nodiscard]] __device__ float element(long long offset) const {
    float sum = 0;
    if (arguments_.input != nullptr) {
      sum = element_of(arguments_.input, arguments_.input_type, input_start_ + offset);
    }
#pragma unroll 1
    for (int part = 0; part < arguments_.parts; ++part) {
      sum += decode(arguments_.addends, part * part_size() + start_ + offset);
    }
    if (arguments_.error != nullptr) {
      sum += element_of(arguments_.error, arguments_.error_type, start_ + offset);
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
  long long start_;
  long long input_start_;
};

}  // namespace opforge::quantizer
