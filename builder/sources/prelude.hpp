#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "builder/sources/source_tree.hpp"
#include "support/text.hpp"

// The headers in prelude/, which stand in for what nvcc has and NVRTC lacks.

namespace opforge::internal {

/// Named `prelude/<file>`. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> prelude_files();

/// The files that a standard header stands for, as `prelude/<file>`.
Strings prelude_parts_of(std::string_view header);

/// The text that takes the place of a standard header, or of <cub/cub.cuh>, if there is one.
std::optional<std::string> stand_in_for(std::string_view header);

/// Whether it is one of CUDA's headers that holds device code, and that NVRTC can read.
bool is_device_header(std::string_view header);

/// Whether it is PyTorch's or pybind11's. In a .cu file those are never read, even if found.
bool is_framework_header(std::string_view header);

}  // namespace opforge::internal
