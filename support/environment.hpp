#pragma once

#include <optional>
#include <string>

#include "support/file.hpp"

// Variables often come from files that no shell reads, such as Docker's --env-file or YAML. So they
// may still have their quotes, blanks and `$HOME`.

namespace opforge::internal {

/// Nothing if it is unset or empty. Blanks and quotes around the value are dropped.
std::optional<std::string> environment_text(const char* name);

/// The same, but quotes stay, since machines must agree on every byte. They cost a warning.
std::optional<std::string> environment_secret(const char* name);

/// 1/0, true/false, t/f, on/off, yes/no or y/n in any case.
std::optional<bool> parse_flag(std::string_view text);

/// What is no flag warns, and gives `fallback`.
bool environment_flag(const char* name, bool fallback);

/// A path made absolute, with a leading `~` and each `$NAME` expanded, unless an absolute path
/// exists just as it is written. A name with no value warns, and at the start it voids the path.
std::optional<Path> environment_path(const char* name);

/// A list of such paths with `:` between them.
Paths environment_paths(const char* name);

/// The folder above the `bin` that a shell would take `program` from.
std::optional<Path> prefix_on_path(const char* program);

/// `/`, unless a test has put another folder in its place for the search of system folders.
Path system_root();

}  // namespace opforge::internal
