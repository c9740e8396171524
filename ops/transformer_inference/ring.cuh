#pragma once

#include "ops/transformer_inference/workers.cuh"

// A ring of slots in shared memory, through which a block's chunks of weights pass in order.
// Counters tell each side how far the other is. One warp's accesses to shared memory take effect in
// their order, so the counters need no fence, which would wait for the copies on their way.

namespace opforge::decoder {

struct RingCounters {
  /// By feeder: all its chunks before this one are there.
  volatile int filled[feeder_warps];
  /// By worker: it has done with all chunks before this one.
  volatile int taken[worker_warps];

  __device__ static RingCounters& get() {
    __shared__ RingCounters counters;
    return counters;
  }
  /// Every thread of the block calls it.
  __device__ static void start() {
    if (threadIdx.x < worker_warps) {
      get().filled[threadIdx.x % feeder_warps] = 0;
      get().taken[threadIdx.x] = 0;
    }
    __syncthreads();
  }
};

__device__ inline void keep_order() {
  asm volatile("" ::: "memory");
}

/// After all that the warp has done so far.
__device__ inline void announce(volatile int& counter, int chunk) {
  keep_order();
  __syncwarp();
  if (lane_index() == 0) {
    counter = chunk;
  }
}

/// A chunk's number, and its slot.
struct RingPlace {
  int chunk = 0;
  int slot = 0;

  __device__ void advance(int chunks, int slots) {
    chunk += chunks;
    slot += chunks;
    while (slot >= slots) {
      slot -= slots;
    }
  }
};

template <int SlotBytes>
class RingReader {
 public:
  static constexpr int pairs = worker_warps / 2;

  __device__ explicit RingReader(int slots) : slots_(slots) {}

  /// Pairs of workers take the next `count` chunks in turns. This calls `read(slot, index)` for
  /// each of the warp's, once it is there.
  template <typename Read>
  __device__ void take(int count, const Read& read) {
    volatile int& taken = RingCounters::get().taken[warp_index()];
    RingPlace own = next_;
    own.advance(warp_index() / 2, slots_);
    const volatile int& filled = RingCounters::get().filled[own.chunk & (feeder_warps - 1)];
    static_assert(pairs % feeder_warps == 0);
    for (int index = warp_index() / 2; index < count; index += pairs) {
      announce(taken, own.chunk);
      while (filled <= own.chunk) {
      }
      __syncwarp();
      keep_order();
      read(device::dynamic_shared_memory() + own.slot * SlotBytes, index);
      own.advance(pairs, slots_);
    }
    announce(taken, next_.chunk + count);
    next_.advance(count, slots_);
  }

 private:
  int slots_;
  RingPlace next_;
};

/// The feeders take turns. Each has only two chunks on their way, since longer queues would delay
/// the workers' own loads. A feeder announces one when it starts the next, so the ring needs three
/// slots.
template <int SlotBytes>
class RingWriter {
 public:
  __device__ explicit RingWriter(int slots) : slots_(slots), own_{feeder(), feeder()} {}

  /// Of the next `count` chunks, calls `copy(slot, index)` for each of this feeder's, once that
  /// slot is free.
  template <typename Copy>
  __device__ void put(int count, const Copy& copy) {
    const volatile int& taken = RingCounters::get().taken[lane_index() % worker_warps];
    for (; own_.chunk < first_ + count; own_.advance(feeder_warps, slots_)) {
      while (!__all_sync(device::all_lanes, own_.chunk < taken + slots_)) {
        pause_briefly();
      }
      keep_order();
      copy(device::dynamic_shared_memory() + own_.slot * SlotBytes, own_.chunk - first_);
      await_copies<1>();
      announce(filled(), own_.chunk);
    }
    first_ += count;
  }

  __device__ void finish() const {
    await_copies();
    announce(filled(), first_);
  }

 private:
  __device__ static int feeder() { return warp_index() - worker_warps - writer_warps; }
  __device__ static volatile int& filled() { return RingCounters::get().filled[feeder()]; }

  int slots_;
  int first_ = 0;
  RingPlace own_;
};

}  // namespace opforge::decoder
