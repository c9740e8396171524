#pragma once

#include "ops/attention/engine_hopper.cuh"
#include "ops/attention/engine_mma.cuh"
#include "ops/attention/engine_portable.cuh"
#include "ops/attention/score_terms.cuh"

// An engine moves a pass's operands and multiplies them. The passes are written once, over any:
//
//   run(arguments, work)      calls work(engine, task) for each of this thread block's tasks
//   Weight, Weights           the type in which it multiplies weights, and a chunk of them
//   next_step()               the task's next columns; it must be called task.steps times
//   has_work_in(step)         whether to work on it; if not, skip(step)
//   await_columns(step, i)    until columns[i] is there
//   start_scores(s, step, i)  s = rows[i] * transpose(columns[i])
//   start_sum(r, w, step, i, c)  r += w * chunk c of columns[i]
//   await<N>(results...)      until at most the N latest of those two are still running
//   pin(fragment)             keeps the compiler from putting off the arithmetic on it
//   settle(fragment)          finishes the arithmetic on it before going on
//   release(step, i)          columns[i] is no longer needed
//   statistics(step, place)   in the keys' pass
//   measure_rows(task, l, d)  in the queries' pass, first of all: the rows' log sums and dO . O,
//                             summed as dO . V is, so that they cancel if O is one key's value
//   share(ds, c), end_sharing(), start_piece(p, is_owed), send(p)  in the fused pass, which only
//   Hopper has store(task, i, fragment)  results[i], last of all

namespace opforge::attention {

template <typename T, Pass ThePass, int Width, bool OnTensorCores = sizeof(T) == 2>
struct EngineFor {
  using Type = PortableEngine<T, ThePass, Width>;
};

#if OPFORGE_HAS_WGMMA
template <typename T, Pass ThePass, int Width>
struct EngineFor<T, ThePass, Width, true> {
  using Type = HopperEngine<T, ThePass, Width>;
};
template <typename T, int Width>
struct EngineFor<T, Pass::decode, Width, true> {
  using Type = MmaEngine<T, Pass::decode, Width>;
};
// The copy engine reads the tensor maps where they are, among the arguments.
#define OPFORGE_IN_PLACE __grid_constant__
#elif OPFORGE_HAS_CP_ASYNC
template <typename T, Pass ThePass, int Width>
struct EngineFor<T, ThePass, Width, true> {
  using Type = MmaEngine<T, ThePass, Width>;
};
#endif

#ifndef OPFORGE_IN_PLACE
#define OPFORGE_IN_PLACE
#endif

template <typename T, Pass ThePass, int Width>
using Engine = EngineFor<T, ThePass, Width>::Type;

template <typename T, Pass ThePass>
using WideEngine = PortableEngine<T, ThePass, wide_part, true>;

/// 2^(score * scale - base), where the base is near the row's largest such product, rounded. If
/// this product is rounded too, a key with all the weight gets exactly 1. Beside the tensor cores
/// that instruction would cost time, so there the key gets 2 to the power of the base's error.
template <typename Weight>
__device__ float weight_of(float score, float scale, float base) {
  return power_of_two(sizeof(Weight) == 4 ? __fmul_rn(score, scale) - base
                                          : fmaf(score, scale, -base));
}

}  // namespace opforge::attention
