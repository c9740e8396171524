#pragma once

namespace opforge::device {

/// The block's dynamic shared memory, which is aligned to 16 bytes.
template <typename T = char>
__device__ T* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

}  // namespace opforge::device
