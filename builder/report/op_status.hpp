#pragma once

#include <vector>

#include "builder/report/report.hpp"

namespace opforge::internal {

/// Earns the answer: the op's representative variant is found or compiled as a run would do it.
OpOnTarget check_op(Resolver& resolver, const OpSource& op, const Gpu& gpu, Compiler& compiler);

/// Sums up an op's results. With none, since there is no GPU, `no_gpu_reason` is the reason.
OpStatus sum_up(const Resolver& resolver, const OpSource& op, std::vector<OpOnTarget> targets,
                const std::string& no_gpu_reason);

/// An op is as far as the least of its parts, and of the libraries that it needs for `gpus`.
OpStatus combine(const BuiltinOp& op, const std::vector<OpStatus>& parts,
                 const std::vector<Gpu>& gpus);

Verification verify_op(Session& session, const BuiltinOp& op, const GpuList& gpus);

/// Whether a bundle has any variant of today's sources, for any target.
bool bundles_hold_some(const Resolver& resolver, const OpSource& op);

}  // namespace opforge::internal
