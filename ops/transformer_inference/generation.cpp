#include "ops/transformer_inference/generation.hpp"

#include <algorithm>

#include "ops/transformer_inference/validation.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {
namespace {

using decoder::Phase;

void fill(void* words, std::size_t count, std::int64_t value, Stream stream) {
  driver().check(
      driver().queue_fill(address_of(words), static_cast<unsigned>(value), count, stream),
      "write to the workspace");
}

DecoderJob job_for(const DecoderLauncher& launcher, const LanguageModel& model,
                   const GenerationSettings& settings, const GenerationTensors& tensors,
                   Stream stream) {
  check_generation(model, settings);
  const DecoderMemory memory(model, settings, tensors.workspace);
  const int device = check_generations_memory(model, settings, tensors, stream);
  const DeviceScope scope(device);
  return {model,  settings,
          device, launcher.kernels_for(model, device),
          memory, DecoderProgram(model, settings, tensors, memory)};
}

std::optional<StepPlan> plan_for(DecoderJob& job) {
  constexpr std::size_t kernels_own = 4 << 10;
  return plan_step(job.program, static_cast<decoder::Format>(quantized_format_of(job.model)),
                   std::min(multiprocessors_of(job.device), DecoderMemory::most_blocks),
                   static_cast<int>(shared_bytes_of(job.device) - kernels_own));
}

}  // namespace

GenerationState::GenerationState(std::shared_ptr<const DecoderLauncher> launcher,
                                 const LanguageModel& model, const GenerationSettings& settings,
                                 const GenerationTensors& tensors, Stream stream)
    : launcher_(std::move(launcher)),
      job_(job_for(*launcher_, model, settings, tensors, stream)),
      plan_(plan_for(job_)) {
  const DeviceScope scope(job_.device);
  // The driver has read pageable memory by the time it returns.
  const std::vector<Phase>& phases = job_.program.phases;
  driver().check(driver().queue_any_copy(address_of(job_.memory.phases), address_of(phases.data()),
                                         phases.size() * sizeof(Phase), stream),
                 "write to the workspace");
  fill(tensors.workspace, job_.memory.cleared_bytes / 4, 0, stream);
  read_prompts(stream);
}

std::size_t GenerationState::workspace_bytes(const LanguageModel& model,
                                             const GenerationSettings& settings) {
  check_generation(model, settings);
  return DecoderMemory(model, settings, nullptr).size;
}

// The first step takes a prompt's last token, so this only fills the cache.
void GenerationState::read_prompts(Stream stream) const {
  const std::vector<Phase>& phases = job_.program.phases;
  const auto last =
      std::ranges::find(phases.rbegin(), phases.rend(), Phase::Kind::attend, &Phase::kind);
  const std::int64_t tokens = job_.settings.prompt_length - 1;
  for (std::int64_t first = 0; first < tokens; first += job_.memory.pass_tokens) {
    const std::int64_t count = std::min(job_.memory.pass_tokens, tokens - first);
    const GemmPass pass(job_, count, stream);
    for (const Phase& phase : std::span(phases.data(), &*last)) {
      if (first > 0) {
        check_interruption();
      }
      pass.run(phase);
    }
    pass.fill_cache(*last);
    fill(job_.memory.cached, job_.settings.batch, first + count, stream);
  }
}

void GenerationState::step(Stream stream) const {
  const DeviceScope scope(job_.device);
  const DecoderProgram& program = job_.program;
  if (plan_) {
    // Before sm_60 no launch can promise that its blocks run together, but one for each
    // multiprocessor does.
    const bool can_cooperate = job_.kernels.step.artifact().target.sm >= 60;
    job_.kernels.step.launch(
        {.grid = plan_->blocks,
         .block = 32 * decoder::step_warps,
         .shared_bytes = plan_->shared_bytes,
         .stream = stream,
         .cooperative = can_cooperate},
        decoder::StepArguments{.model = program.model,
                               .sequences = program.sequences,
                               .phases = static_cast<const Phase*>(job_.memory.phases),
                               .phase_count = static_cast<int>(program.phases.size()),
                               .slots = plan_->slots,
                               .teams = plan_->teams,
                               .arrivals = job_.memory.arrivals,
                               .parts = job_.memory.parts,
                               .parts_there = job_.memory.parts_there});
  } else {
    const GemmPass pass(job_, 1, stream);
    for (const Phase& phase : program.phases) {
      pass.run(phase);
    }
  }
  job_.kernels.sample.launch(
      {.grid = job_.settings.batch, .block = decoder::sample_threads, .stream = stream},
      program.sampling);
}

}  // namespace opforge::internal
