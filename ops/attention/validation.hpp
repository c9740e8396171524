#pragma once

#include "ops/attention/problem.hpp"

// Each of these throws for whatever is wrong.

namespace opforge::internal {

/// Of a problem that is not yet checked, only the parts that it was made from may be read.
void check_sizes(const AttentionProblem& problem);

/// These also check the sizes, and return the call's device. `gradients` is null for a forward
/// pass.
int check_call(const AttentionProblem& problem, const AttentionTensors& tensors,
               const AttentionGradients* gradients);
int check_append(const AttentionProblem& problem, const AttentionTensors& tensors,
                 const NewTokens& tokens);

}  // namespace opforge::internal
