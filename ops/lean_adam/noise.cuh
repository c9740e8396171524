#pragma once

#include "ops/device/philox.cuh"
#include "ops/fused_adam/arguments.hpp"

namespace opforge::adam {

/// Random bits for rounding. They depend on the step and an element's place alone, so replicas of a
/// parameter stay equal, and a resumed run repeats the whole one.
class Noise {
 public:
  __device__ explicit Noise(const Tensor& tensor) : offset_(tensor.random_offset) {
    const long long step =
        tensor.device_step != nullptr ? *tensor.device_step : static_cast<long long>(tensor.step);
    key_ = device::philox({static_cast<unsigned>(step), 0, 0, 0}, 0).x;
  }

  /// The constants are those of Chris Wellons' hash lowbias32, which is in the public domain.
  [[nodiscard]] __device__ unsigned at(long long index) const {
    unsigned bits = (offset_ + static_cast<unsigned>(index)) * 0x9e3779b9U + key_;
    bits = (bits ^ bits >> 16) * 0x7feb352dU;
    bits = (bits ^ bits >> 15) * 0x846ca68bU;
    return bits ^ bits >> 16;
  }

 private:
  unsigned offset_;
  unsigned key_;
};

}  // namespace opforge::adam
