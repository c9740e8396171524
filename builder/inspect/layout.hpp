#pragma once

#include "builder/inspect/program.hpp"

namespace opforge::internal {

/// Some member functions decide where a class's data lie, so those that are not `kept` need a
/// stand-in. By the token that it replaces.
std::map<std::size_t, std::string> layout_stand_ins(const Program& program,
                                                    const std::vector<bool>& kept);

}  // namespace opforge::internal
