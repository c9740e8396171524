#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/probe/library_search.hpp"

namespace opforge::internal {

struct NvrtcSearch {
  /// Best first. None of them has been opened.
  std::vector<LibraryFile> libraries;
  /// Why there are none, with a remedy.
  std::string problem;
};

/// `choice` is OPFORGE_NVRTC: a library, a folder that holds one, `none`, or nothing to search.
NvrtcSearch find_nvrtcs(const std::optional<Path>& choice);

/// The pip command that installs the NVRTC of a major version.
std::string nvrtc_install_command(int major);

}  // namespace opforge::internal
