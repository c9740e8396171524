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

/// The coordinates of a box's corner, the fastest first.
struct Corner {
  int at[5];
};

#define OPFORGE_CORNER \
  "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4])

/// Copies one box of a five-dimensional tensor. What lies outside the tensor becomes zeros. With
/// `ReadOnce`, it is the first that the L2 cache lets go.
template <bool ReadOnce>
__device__ void start_box_copy(unsigned destination, const void* map, const Corner& corner,
                               Barrier& barrier) {
#define OPFORGE_BOX_COPY(before, after)                                                            \
  asm volatile("{" before                                                                          \
               "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" after \
               "}" ::"r"(destination),                                                             \
               "l"(map), OPFORGE_CORNER, "r"(shared_address(&barrier))                             \
               : "memory")
  if constexpr (ReadOnce) {
    OPFORGE_BOX_COPY(".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;",
                     ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], policy;");
  } else {
    OPFORGE_BOX_COPY("", " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];");
  }
#undef OPFORGE_BOX_COPY
}

/// The other way. What lies outside the tensor is left out.
__device__ inline void start_box_store(const void* map, const Corner& corner, unsigned source) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];" ::
          "l"(map),
      OPFORGE_CORNER, "r"(source)
      : "memory");
}
#undef OPFORGE_CORNER

/// Copies floats to device memory, or with `adds`, adds them there. See `start_bulk_copy`.
__device__ inline void start_bulk_store(float* destination, const float* source, int bytes,
                                        bool adds) {
  if (adds) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(
                     destination),
                 "r"(shared_address(source)), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(destination),
                 "r"(shared_address(source)), "r"(bytes)
                 : "memory");
  }
}

/// Until this thread's stores no longer need their sources.
__device__ inline void await_stores_read() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// After that: until they are done.
__device__ inline void await_stores() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

/// Tells other thread blocks that this thread's finished stores are there.
__device__ inline void raise_flag(int* flag, int value) {
  asm volatile("fence.proxy.async.global; st.release.gpu.global.s32 [%0], %1;" ::"l"(flag),
               "r"(value)
               : "memory");
}

/// Until a flag has that value. The copies that this thread then starts come after those stores.
__device__ inline void await_flag(const int* flag, int value) {
  const auto read = [&] {
    int seen = 0;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    return seen;
  };
  while (read() != value) {
  }
  asm volatile("fence.proxy.async.global;" ::: "memory");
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
