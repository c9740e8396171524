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

/// Lets the copy engine see what this thread has written to shared memory, barriers included.
__device__ inline void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Copies one box of a four-dimensional tensor. What lies outside the tensor becomes zeros. With
/// `ReadOnce`, it is the first that the L2 cache lets go.
template <bool ReadOnce>
__device__ void start_box_copy(unsigned destination, const void* map, int x, int y, int z, int w,
                               Barrier& barrier) {
#define OPFORGE_BOX_COPY(before, after)                                                            \
  asm volatile("{" before                                                                          \
               "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" after \
               "}" ::"r"(destination),                                                             \
               "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&barrier))             \
               : "memory")
  if constexpr (ReadOnce) {
    OPFORGE_BOX_COPY(".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;",
                     ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], policy;");
  } else {
    OPFORGE_BOX_COPY("", " [%0], [%1, {%2, %3, %4, %5}], [%6];");
  }
#undef OPFORGE_BOX_COPY
}

/// The other way. What lies outside the tensor is left out.
__device__ inline void start_box_store(const void* map, int x, int y, int z, int w,
                                       unsigned source) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          map),
      "r"(x), "r"(y), "r"(z), "r"(w), "r"(source)
      : "memory");
}

/// Until this thread's stores no longer need their sources.
__device__ inline void await_stores_read() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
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
