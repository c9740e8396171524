#pragma once

#include <optional>
#include <string>

#include "builder/runtime/session.hpp"

namespace opforge::internal {

/// See Builder::obstacle.
std::optional<std::string> quick_check(const Session& session, const std::string& op);

}  // namespace opforge::internal
