#pragma once

#include "builder/generate/catalog.hpp"
#include "ops/call/declaration.hpp"

namespace opforge::internal {

/// The ops that ship with the library, by name. Each folder's op.cpp describes its own.
Catalog builtin_catalog();

/// The functions that they declare.
std::span<const Declaration> builtin_functions();

/// Their files. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> embedded_files();

}  // namespace opforge::internal
