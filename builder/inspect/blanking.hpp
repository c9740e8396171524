#pragma once

#include "builder/inspect/headers.hpp"
#include "builder/inspect/program.hpp"

namespace opforge::internal {

/// The user's files with all that is not `reached` blanked out. Every line stays where it was, and
/// so do the directives and the branches that this target does not take.
FileTexts blank_out(const Program& program, const Reached& reached, const HeaderPlan& headers);

/// The lines that go before those files.
std::string preamble_for(const HeaderPlan& headers);

}  // namespace opforge::internal
