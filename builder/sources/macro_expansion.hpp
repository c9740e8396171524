#pragma once

#include <set>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace opforge::internal {

/// All that `text` may expand to. Each of `definitions` is what follows a `#define`, and where a
/// name has several, any may hold. The search is cut short if the macros run away.
std::set<std::string> expansions_of(std::string_view text, const Strings& definitions);

}  // namespace opforge::internal
