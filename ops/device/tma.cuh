#pragma once

#include "ops/device/shared_tile.cuh"

// The copy engine, and the barriers that it signals, from sm_90 on.

#if OPFORGE_HAS_TMA
namespace opforge::device {

/// In shared memory. A phase ends when its arrivals, and the bytes announced, have all come.
struct Barrier {
  unsigned long long state;

  __device__ void start(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }
  /// For the end of the last phase of this parity. At first, that of parity 1 counts as ended.
  __device__ void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// Lets the copy engine see barriers that were just started.
__device__ inline void publish_barriers() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Copies one box of a four-dimensional tensor. What lies outside the tensor becomes zeros.
__device__ inline void start_box_copy(unsigned destination, const void* map, int x, int y, int z,
                                      int w, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(destination),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&barrier))
      : "memory");
}

/// Both addresses and the size are multiples of 16.
__device__ inline void start_bulk_copy(void* destination, const void* source, int bytes,
                                       Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(destination)),
      "l"(source), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

}  // namespace opforge::device
#endif
