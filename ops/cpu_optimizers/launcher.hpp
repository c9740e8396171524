#pragma once

#include <span>
#include <vector>

#include "builder/runtime/session.hpp"
#include "opforge/cpu_optimizers.hpp"
#include "ops/cpu_optimizers/sweep.hpp"

// The ops cpu_adam, cpu_adagrad and cpu_lion. See opforge/cpu_optimizers.hpp.

namespace opforge::internal {

struct InstructionSet {
  const char* name;
  void (*sweep)(const Sweep&, std::size_t begin, std::size_t end);
};

/// Those that this CPU can run, widest first.
const std::vector<InstructionSet>& usable_instruction_sets();

/// `rule` is `adam` or `adam_rollback`.
void run_cpu_adam(SweepRule rule, std::span<const AdamTensor> tensors, const AdamOptions& options,
                  const InstructionSet& instructions = usable_instruction_sets().front());
void run_cpu_adagrad(std::span<const AdagradTensor> tensors, const AdagradOptions& options,
                     const InstructionSet& instructions = usable_instruction_sets().front());
void run_cpu_lion(std::span<const LionTensor> tensors, const LionOptions& options,
                  const InstructionSet& instructions = usable_instruction_sets().front());

void check_cpu_adam(Session& session, int device);
void check_cpu_adagrad(Session& session, int device);
void check_cpu_lion(Session& session, int device);

}  // namespace opforge::internal
