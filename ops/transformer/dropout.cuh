#pragma once

#include "ops/device/philox.cuh"
#include "ops/device/vector.cuh"
#include "ops/transformer/arguments.hpp"

// The layer's kernels take 8 neighbouring elements at a time. An index counts such vectors.

namespace opforge::transformer {

using device::each;
using device::Floats;
using device::Vector;  // NOLINT(misc-unused-using-decls): the kernels use it.
static_assert(vector_size == device::vector_size);

/// What it drops depends on the seed, the site and the index alone, so both passes agree.
class Dropper {
 public:
  __device__ explicit Dropper(const Dropout& dropout)
      : dropout_(dropout), seed_(dropout.seed == nullptr ? 0 : *dropout.seed) {}

  __device__ Floats operator()(const Floats& values, long long index) const {
    if (dropout_.seed == nullptr) {
      return values;
    }
    // Attention has the same seed, and a lane's number for the last word of its counters.
    const uint4 random = device::philox(
        {static_cast<unsigned>(index), static_cast<unsigned>(index >> 32), dropout_.site, 32},
        seed_);
    const unsigned words[4] = {random.x, random.y, random.z, random.w};
    return each([&](int at) {
      const unsigned bits = words[at / 2] >> at % 2 * 16 & 0xffff;
      return bits < dropout_.threshold ? 0 : values[at] * dropout_.factor;
    });
  }

 private:
  const Dropout& dropout_;
  unsigned long long seed_;
};

}  // namespace opforge::transformer
