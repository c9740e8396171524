#pragma once

#include <string>

namespace opforge::internal {

/// `opforge cache why`.
int show_why(const std::string& op, bool json);

}  // namespace opforge::internal
