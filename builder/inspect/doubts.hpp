#pragma once

#include <functional>
#include <optional>

#include "builder/inspect/program.hpp"

// Most conditions that are in doubt concern host code alone. To tell which, the source is read
// again with each of them decided the other way.

namespace opforge::internal {

/// Calls `differs` with each other program that the source may be, until it returns true. Then
/// gives the error for the condition that led there, in the form of NVRTC's.
std::optional<std::string> explore_doubts(const Inspection& inspection, const Program& program,
                                          const std::function<bool(const Program&)>& differs);

/// Throws if the code that `reach` keeps depends on a header that was not read: through a
/// condition, or by including it in the middle of a declaration.
void refuse_if_in_doubt(const Program& program, const Inspection& inspection,
                        const std::function<Reached(const Program&)>& reach);

}  // namespace opforge::internal
