#pragma once

#include <optional>
#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// Why the contents of `folder` must not be executed: any user can write to it or, with
/// `check_owner`, it belongs to another user than the caller or root. Nothing if it is sound or
/// does not exist.
std::optional<std::string> distrust(const Path& folder, bool check_owner);

/// Whether several machines may have the folder mounted, so that SQLite's locks do not hold in it.
bool is_on_network(const Path& folder);

/// This user's folder on this node, `$TMPDIR/opforge-<uid>`.
Path private_folder();

/// Whether the private folder exists, and is a real folder that only this user can enter.
bool private_folder_is_sound();

/// Creates the private folder if need be. Throws unless it is then sound.
void make_private_folder();

}  // namespace opforge::internal
