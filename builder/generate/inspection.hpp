#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder/generate/signature.hpp"
#include "builder/probe/cuda_version.hpp"
#include "builder/probe/target.hpp"
#include "support/file.hpp"

// What the library and opforge-inspect say to each other. Both are of one release.

namespace opforge::internal {

using FileTexts = std::map<std::string, std::string>;

/// A source, and the compile that it is read for.
struct Inspection {
  std::string root;
  /// As in a SourceSet.
  FileTexts files;
  Strings external;
  /// NVRTC's. The defines and the standard matter.
  Strings options;
  Target target;
  CudaVersion nvrtc;
  Paths cuda_folders;
  /// It was written for nvcc, and so has nvcc's macros.
  bool is_file = false;
  /// For a slice: the kernel's C++ name, and its parameter list if it is overloaded.
  std::string entry;
  std::string overload;
  /// Then the entry is the addresses of kernels and variables, one on each line.
  bool is_extension = false;

  [[nodiscard]] Strings encode() const;
  static Inspection decode(const Strings& fields);
};

/// What one kernel needs of a source.
struct Slice {
  /// The files with all else blanked out, each line where it was.
  FileTexts files;
  /// What must come before them.
  std::string preamble;
  /// The kernel's name in them, which differs if it shared its own with other functions.
  std::string entry;
  /// Headers that were included and not found, and that are not known to be for the host.
  Strings missing;
  /// False if the source has no kernel of that name for this target.
  bool has_kernel = true;
  /// Empty if Clang could not make out the kernel.
  Slots parameters;
  /// The `__device__` and `__constant__` variables that it reaches.
  Slots variables;
  /// The bare names of the others that may change: variable templates, and functions' statics.
  Strings inner_variables;

  [[nodiscard]] Strings encode() const;
  static Slice decode(const Strings& fields);
};

/// The entry of a slice that holds every kernel template, and instantiates none.
inline constexpr std::string_view templates_entry = "opforge_templates";

}  // namespace opforge::internal
