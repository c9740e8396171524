#pragma once

#include <string>
#include <string_view>

#include "support/text.hpp"

namespace opforge::internal {

/// Whether an op may pass this option to NVRTC. Those that read files or set the target are not
/// allowed: a key could not account for them.
bool is_allowed_option(std::string_view option);

/// The allowed options, for an error message.
std::string allowed_options_text();

/// `NAME` or `NAME=VALUE` as the `NAME=VALUE` that it means. Throws if it is neither.
std::string checked_define(std::string_view define);

/// Checked and in order of name, with the last of each name winning, so that equal sets of defines
/// give equal keys.
Strings canonical_defines(const Strings& defines);

}  // namespace opforge::internal
