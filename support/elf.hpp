#pragma once

#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// Identifies a shared library's exact build without loading it: its GNU build-id in hex or,
/// where it has none, a hash of its size and modification time. Throws if it is not a whole
/// 64-bit ELF file, which could crash the loader.
std::string library_identity(const Path& library);

/// Nothing if the file has no such section, or is no 64-bit ELF file.
std::optional<std::string> read_section(const Path& path, std::string_view name);

}  // namespace opforge::internal
