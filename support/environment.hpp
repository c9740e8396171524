#pragma once

#include <optional>
#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// An environment variable; nothing if it is unset or empty.
std::optional<std::string> environment_text(const char* name);

/// 1/0, true/false, on/off or yes/no in any case. Anything else warns and gives `fallback`.
bool environment_flag(const char* name, bool fallback);

/// A path made absolute, with a leading `~` expanded (Docker's ENV leaves it in).
std::optional<Path> environment_path(const char* name);

/// A list of such paths with `:` between them.
Paths environment_paths(const char* name);

/// The folder above the `bin` that a shell would take `program` from.
std::optional<Path> prefix_on_path(const char* program);

/// `/`, unless a test has put another folder in its place for the search of system folders.
Path system_root();

}  // namespace opforge::internal
