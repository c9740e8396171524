#pragma once

#include "builder/generate/options.hpp"

namespace opforge::internal {

/// One file's flags, sorted by what they bear on. docs/extensions.md says what becomes of each.
struct Flags {
  /// For Clang: the standard, the optimization and all else that may change how headers read.
  Strings language;
  /// `-DNAME=VALUE` and `-UNAME`, in order.
  Strings macros;
  Paths own_folders;
  /// Those of PyTorch, Python and CUDA.
  Paths system_folders;
  /// From -include.
  Paths first_headers;
  /// For NVRTC, in its long forms.
  Strings device;
};

/// From GCC's flags. Relative paths start at `folder`.
Flags from_gcc(const Strings& given, const Path& folder);

/// From nvcc's. Throws `unsupported`, and names the flag, for one that opforge cannot honour.
Flags from_nvcc(const Strings& given, const Path& folder);

/// NVRTC's options as Clang takes them when it compiles for the GPU.
Strings clang_device_flags(const Flags& flags);

}  // namespace opforge::internal
