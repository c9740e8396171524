#pragma once

#include "ops/device/wgmma.cuh"
#include "ops/transformer_inference/attend.cuh"
#include "ops/transformer_inference/feeder.cuh"
#include "ops/transformer_inference/writer.cuh"

// One kernel runs a whole model. Each block has workers, writers and feeders.

namespace opforge::decoder {

__device__ inline Phase& warps_phase() {
  __shared__ Phase copies[step_warps];
  return copies[warp_index()];
}

/// Calls `visit(phase)` for each phase. A warp has its own copy in shared memory, and loads the
/// next one meanwhile.
template <typename Visit>
__device__ void for_each_phase(const StepArguments& arguments, const Visit& visit) {
  static_assert(sizeof(Phase) == warp_threads * sizeof(uint2));
  Phase& own = warps_phase();
  const auto load = [&](int index) {
    const Phase* phase = arguments.phases + min(index, arguments.phase_count - 1);
    return __ldg(reinterpret_cast<const uint2*>(phase) + lane_index());
  };
  uint2 coming = load(0);
  for (int index = 0; index < arguments.phase_count; ++index) {
    __syncwarp();
    reinterpret_cast<uint2*>(&own)[lane_index()] = coming;
    keep_order();
    __syncwarp();
    coming = load(index + 1);
    visit(own);
  }
}

/// How many tiles, items or rows it has.
__device__ inline int work_of(const Phase& phase, const StepArguments& arguments, int slot) {
  if (phase.kind == Phase::Kind::multiply) {
    return phase.product.tiles;
  }
  return phase.kind == Phase::Kind::attend ? items_of(phase, arguments, slot)
                                           : arguments.sequences.batch;
}

/// The compiler would keep what attention works out from the kernel's own arguments in registers
/// across all phases, and spill. It cannot do that with this copy.
__device__ inline StepArguments& shared_arguments() {
  __shared__ StepArguments copy;
  return copy;
}

template <typename T, int Width, Format Quantized>
__device__ void run_workers(const StepArguments& arguments, int slot) {
  const int batch = arguments.sequences.batch;
  const int sums = arguments.slots * slot_bytes(Quantized);
  const int room = sums + tile_sums_bytes(batch);
  char* memory = device::dynamic_shared_memory();
  RingReader<slot_bytes(Quantized)> ring(arguments.slots);
  for_each_phase(arguments, [&](const Phase& phase) {
    const int first = first_own(phase);
    if (first >= work_of(phase, arguments, slot)) {
      return;
    }
    if (phase.kind == Phase::Kind::multiply) {
      multiply<T, Quantized>(phase, arguments, ring, {memory + sums, batch}, memory + room);
      return;
    }
    if (phase.kind == Phase::Kind::attend) {
      attend<T, Width>(phase, shared_arguments(), slot, memory + room);
    } else {
      for (int row = first; row < batch; row += static_cast<int>(gridDim.x)) {
        take_row<T>(phase, arguments.model, arguments.sequences, {row, slot}, row, memory + room,
                    [&] { row == first ? sync_workers_and_writers() : void(); });
        sync_workers();
      }
    }
    sync_workers_and_writers();
  });
}

template <typename T>
__device__ void run_writers(const StepArguments& arguments, int slot, char* sums) {
  GridBarrier barrier(arguments.arrivals);
  for_each_phase(arguments, [&](const Phase& phase) {
    const int work = work_of(phase, arguments, slot);
    if (first_own(phase) < work) {
      barrier.wait();
      sync_workers_and_writers();
      if (phase.kind == Phase::Kind::multiply) {
        write_tiles<T>(phase, arguments, {sums, arguments.sequences.batch});
      } else {
        sync_workers_and_writers();
      }
      barrier.arrive();
    }
    barrier.expect(min(static_cast<unsigned>(work), gridDim.x));
  });
}

template <Format Quantized>
__device__ void run_feeders(const StepArguments& arguments) {
  RingWriter<slot_bytes(Quantized)> ring(arguments.slots);
  for_each_phase(arguments, [&](const Phase& phase) {
    if (phase.kind == Phase::Kind::multiply) {
      feed<Quantized>(phase, ring);
    }
  });
  ring.finish();
}

/// Gives each sequence's next logits. There is one block for each multiprocessor.
template <typename T, int Width, Format Quantized>
__global__ void __launch_bounds__(step_warps* warp_threads, 1) step(const StepArguments arguments) {
  static_assert(slot_bytes(Quantized) >= slot_bytes(Format::plain));
  const Sequences& sequences = arguments.sequences;
  const int slot = sequences.cached[0];
  if (__all_sync(device::all_lanes,
                 sequences.has_ended[min(lane_index(), sequences.batch - 1)] != 0)) {
    return;
  }
  __shared__ int padding[most_batch];
  if (threadIdx.x == 0) {
    shared_arguments() = arguments;
    shared_arguments().sequences.padding = padding;
  }
  if (thread_index() < sequences.batch) {
    padding[threadIdx.x] = sequences.padding[threadIdx.x];
  }
  RingCounters::start();
  if (warp_index() < worker_warps) {
#if OPFORGE_HAS_WGMMA
    device::grow_registers<208>();
#endif
    run_workers<T, Width, Quantized>(arguments, slot);
    return;
  }
#if OPFORGE_HAS_WGMMA
  device::shrink_registers<88>();
#endif
  if (warp_index() < worker_warps + writer_warps) {
    run_writers<T>(arguments, slot,
                   device::dynamic_shared_memory() + arguments.slots * slot_bytes(Quantized));
  } else {
    run_feeders<Quantized>(arguments);
  }
}

}  // namespace opforge::decoder
