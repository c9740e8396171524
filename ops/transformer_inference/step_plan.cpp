#include "ops/transformer_inference/step_plan.hpp"

#include <algorithm>
#include <bit>

namespace opforge::internal {
namespace {

using decoder::AttentionTeams;
using decoder::Phase;
using decoder::worker_warps;

constexpr int least_slots = 3;
/// Inputs come in panels rather than leave the ring fewer.
constexpr int ample_slots = 16;

int attention_bytes(const AttentionTeams& teams, const decoder::Model& model) {
  return (worker_warps >> teams.warps_shift) * teams.team_bytes(model.head_size);
}

/// Teams are as large as still lets all items run at once.
AttentionTeams teams_for(const DecoderProgram& program, int heads_together, int blocks) {
  const decoder::Model& model = program.model;
  const int group = model.heads / model.key_heads;
  const int shares = (group - 1) / heads_together + 1;
  const int items = program.sequences.batch * model.key_heads * shares;
  int warps = worker_warps;
  while (warps > 1 && items * warps > blocks * worker_warps) {
    warps /= 2;
  }
  return {.heads_together = heads_together,
          .group = group,
          .shares = shares,
          .warps_shift = std::countr_zero(static_cast<unsigned>(warps)),
          .most_splits = std::clamp(blocks / items, 1, decoder::most_splits),
          .keys_shift = model.head_size <= 64 ? 9 : 8};
}

int product_bytes(const Phase& phase, int batch, int panel) {
  return phase.norm.staged_bytes(phase.inputs) +
         batch * decoder::input_stride(panel, phase.product.format);
}

/// The most whole chunks that fit in `room`, but at least one. A norm needs its whole row.
int panel_for(const Phase& phase, int batch, int room) {
  if (phase.norm.kind != decoder::Norm::Kind::none ||
      product_bytes(phase, batch, phase.inputs) <= room) {
    return phase.inputs;
  }
  const int chunk = decoder::chunk_inputs(phase.product.format);
  const int fitting = (room / batch - decoder::input_stride(0, phase.product.format)) / 2 / chunk;
  return std::min(std::max(fitting, 1) * chunk, phase.inputs);
}

/// What the phases other than attention need if they are offered `room`.
int room_for(const DecoderProgram& program, int room) {
  const int batch = program.sequences.batch;
  int needed = 0;
  for (const Phase& phase : program.phases) {
    if (phase.kind == Phase::Kind::multiply) {
      needed = std::max(needed, product_bytes(phase, batch, panel_for(phase, batch, room)));
    } else if (phase.kind != Phase::Kind::attend) {
      needed = std::max(needed, row_phase_bytes(phase));
    }
  }
  return needed;
}

}  // namespace

std::optional<StepPlan> plan_step(DecoderProgram& program, decoder::Format quantized, int blocks,
                                  int shared_bytes) {
  const int batch = program.sequences.batch;
  if (batch > decoder::most_batch) {
    return std::nullopt;
  }
  const int slot = decoder::slot_bytes(quantized);
  const int available = shared_bytes - decoder::tile_sums_bytes(batch);
  const int most_room = available - least_slots * slot;
  const decoder::Model& model = program.model;
  AttentionTeams teams = teams_for(
      program, std::min(model.heads / model.key_heads, decoder::most_heads_together), blocks);
  while (teams.heads_together > 1 && attention_bytes(teams, model) > most_room) {
    teams = teams_for(program, teams.heads_together / 2, blocks);
  }
  const int room =
      std::max(attention_bytes(teams, model), room_for(program, available - ample_slots * slot));
  if (room > most_room) {
    return std::nullopt;
  }

  int next_block = 0;
  for (Phase& phase : program.phases) {
    phase.first_block = next_block;
    if (phase.kind == Phase::Kind::multiply) {
      phase.product.panel = panel_for(phase, batch, room);
      next_block = (next_block + phase.product.tiles) % blocks;
    }
  }
  const int slots = (available - room) / slot;
  return StepPlan{.blocks = blocks,
                  .shared_bytes = static_cast<std::size_t>(slots * slot +
                                                           decoder::tile_sums_bytes(batch) + room),
                  .slots = slots,
                  .teams = teams};
}

}  // namespace opforge::internal
