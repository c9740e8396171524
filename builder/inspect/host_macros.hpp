#pragma once

#include <span>
#include <string>
#include <string_view>

#include "builder/generate/inspection.hpp"
#include "builder/sources/source_tree.hpp"

// What nvcc and the headers that are never read would define, as host_macros.txt lists it.

namespace opforge::internal {

/// Whether the list says which macros it defines. Any other header may define anything.
bool is_known_header(const std::string& header);
/// Whether nvcc may or may not find this known header, as it may PyTorch's.
bool is_optional_header(const std::string& header);

/// The `#define` lines of what a known header surely defines. One whose value is not listed is
/// defined as itself, so that it stays a name in the code.
std::string definitions_of(const std::string& header, const Inspection& inspection);
/// The same for all that nvcc defines before it reads a file.
std::string definitions_of_nvcc(const Inspection& inspection);

bool may_define(const std::string& header, const std::string& macro);
bool nvcc_may_define(const std::string& macro, const Inspection& inspection);
/// Whether it announces a part of the standard library that this compile's standard lacks.
bool is_of_later_standard(const std::string& macro, const Inspection& inspection);
/// Whether it is one that only a compiler or a build's flags define, such as `_WIN32`.
bool no_header_defines(const std::string& macro);

/// The list itself. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> host_macro_files();

}  // namespace opforge::internal
