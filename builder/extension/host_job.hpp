#pragma once

#include <set>

#include "builder/extension/inputs.hpp"
#include "builder/generate/module_contents.hpp"

namespace opforge::internal {

// What the library and opforge-inspect say to each other about an extension's host code. Both are
// of one release.

/// One run of Clang on one file.
struct HostJob {
  /// What relative paths start from.
  Path folder;
  /// As Clang's driver takes them, with the file last. Only the folders of -I and -iquote, and the
  /// file's own, hold the user's files.
  Strings arguments;
  /// `NAME=VALUE` of the macros that are defined in the user's files alone.
  Strings nvcc_macros;
  /// The id under which the file's kernels are listed. Empty for a file that is not CUDA.
  std::string unit;
  /// The macros that the precompiled header tested, if there is one.
  Strings tested_macros;
  /// For the GPU's code: the symbols of the instances to keep.
  Strings kept;
  /// For precompiling: parts of the paths of headers whose functions' bodies are left out, and
  /// of the exceptions among them.
  Strings unread_headers;
  Strings read_headers;
  /// For precompiling: the file that gets the header, which is too large to be copied about.
  Path header_file;

  [[nodiscard]] Strings encode() const;
  static HostJob decode(const Strings& fields);
};

struct HostResult {
  /// An object file or PTX.
  std::string output;
  Inputs inputs;
  Instances instances;
  /// Those of templates, as an Outline spells them: `ns::scale<float, 4>`.
  Strings launched;
  /// Of a header: every name in it, and the macros that it tests.
  Strings words;
  Strings tested_macros;
  /// The file sets a macro that the precompiled header tested, so there is no output.
  bool needs_plain_headers = false;
  /// A function that the file needs and the precompiled header left out. There is no output then.
  std::string missing_body;
  bool uses_openmp = false;

  /// The inputs come first.
  [[nodiscard]] Strings encode() const;
  static HostResult decode(Strings fields);
};

/// The files that every module is built with, under builder/extension/module.
std::span<const EmbeddedFile> module_files();
/// Where Clang finds them.
inline constexpr std::string_view module_files_folder = "/opforge-module/";

}  // namespace opforge::internal
