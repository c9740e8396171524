#pragma once

#include "builder/generate/catalog.hpp"

namespace opforge::internal {

/// The ops that ship with the library.
Catalog builtin_catalog();

/// Their files. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> embedded_files();

}  // namespace opforge::internal
