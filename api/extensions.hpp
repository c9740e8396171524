#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "opforge/export.hpp"

// What opforge.cpp_extension needs. A release of CUDA is in CUDA's own encoding, or 0 for none.

namespace opforge::detail {

/// Each is a path, whether it is CUDA, and its flags. See builder/extension/build.hpp.
using ExtensionSources = std::vector<std::tuple<std::string, bool, std::vector<std::string>>>;

OPFORGE_API void build_extension(const std::string& name, const std::string& folder,
                                 const ExtensionSources& sources,
                                 const std::vector<std::string>& link_flags,
                                 const std::string& output, int cuda, bool verbose);

/// Sentences that name what to install. With 0, for an extension that has no CUDA code.
OPFORGE_API std::vector<std::string> missing_for_extensions(int cuda);

/// A text that the cache keeps for a month, or may lose. Empty if there is none.
OPFORGE_API std::string cached_note(const std::string& topic);
OPFORGE_API void leave_note(const std::string& topic, const std::string& text);

/// See builder/extension/stand_in.hpp.
OPFORGE_API std::string cuda_stand_in(int cuda);

}  // namespace opforge::detail
