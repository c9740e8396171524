#pragma once

#include "builder/service/outlines.hpp"

namespace opforge::internal {

/// The outline of a file or a string, with all the instances that can be found. If a file's host
/// code uses PyTorch, and this machine can compile it, those that it launches are among them.
Outline outline_with_instances(Resolver& resolver, const OpSource& op);

}  // namespace opforge::internal
