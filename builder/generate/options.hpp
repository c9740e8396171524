#pragma once

#include <string>
#include <string_view>

#include "support/file.hpp"
#include "support/text.hpp"

namespace opforge::internal {

/// Whether an op may pass this option to NVRTC. Those that read files or set the target are not
/// allowed: a key could not account for them.
bool is_allowed_option(std::string_view option);

/// Throws unless each is allowed, or is a -D or a -U. For options that come from another machine.
void check_options(const Strings& options);

/// What a caller adds to a user's source.
struct SourceOptions {
  Paths include_folders;
  Strings defines;
  /// As NVRTC or nvcc take them, in their short forms too; -I, -D and -U among them.
  Strings options;
  /// The names that a -U leaves undefined. `checked` takes them from `options`.
  Strings undefines{};

  [[nodiscard]] bool empty() const {
    return include_folders.empty() && defines.empty() && options.empty();
  }
  /// With only NVRTC's long forms left in `options`, and absolute folders. Throws for an option
  /// that is not allowed, and for a folder that is not there.
  [[nodiscard]] SourceOptions checked() const;
};

/// The allowed options, for an error message.
std::string allowed_options_text();

/// `NAME` or `NAME=VALUE` as the `NAME=VALUE` that it means. Throws if it is neither.
std::string checked_define(std::string_view define);

/// Checked and in order of name, with the last of each name winning, so that equal sets of defines
/// give equal keys.
Strings canonical_defines(const Strings& defines);

}  // namespace opforge::internal
