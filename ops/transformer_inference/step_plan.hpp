#pragma once

#include <optional>

#include "ops/transformer_inference/phases.hpp"

namespace opforge::internal {

/// How the kernel `step` shares out its work and its shared memory.
struct StepPlan {
  int blocks;
  std::size_t shared_bytes;
  int slots;
  decoder::AttentionTeams teams;
};

/// Also completes the program's products. Nothing if the batch is too large for that kernel, or for
/// the `shared_bytes` that a block has.
std::optional<StepPlan> plan_step(DecoderProgram& program, decoder::Format quantized, int blocks,
                                  int shared_bytes);

/// The shared memory that a phase on single rows takes.
inline int row_phase_bytes(const decoder::Phase& phase) {
  return phase.norm.staged_bytes(phase.inputs) + 2 * phase.inputs;
}

}  // namespace opforge::internal
