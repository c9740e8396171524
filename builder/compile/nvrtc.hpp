#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder/compile/artifact.hpp"
#include "support/file.hpp"

// The calls into NVRTC itself. They run in whichever process makes them; see Compiler.

namespace opforge::internal {

/// What an NVRTC says of itself.
struct NvrtcAbilities {
  CudaVersion version;
  /// In ascending order.
  std::vector<int> sms;

  [[nodiscard]] bool builds(const Target& target) const;

  /// Numbers with spaces between: the version, then each architecture.
  [[nodiscard]] std::string encode() const;
  static NvrtcAbilities decode(std::string_view text);
};

/// One call of NVRTC.
struct NvrtcJob {
  enum class Kind : std::uint8_t {
    plain,
    /// It is a user's, and has prelude/describe.cuh. `entry` is the kernel's address.
    described,
    /// `entry` is the addresses of kernels and variables, one on each line.
    extension,
  };

  Path library;
  Target target;
  std::string source;
  std::string entry;
  Strings options;
  std::map<std::string, std::string> headers;
  Kind kind = Kind::plain;

  [[nodiscard]] Strings encode() const;
  static NvrtcJob decode(const Strings& fields);
};

/// Loads the library. Throws `no_compiler` if it cannot be used.
NvrtcAbilities ask_nvrtc(const Path& library);

/// The `library_identity` of the NVRTC as this process loaded it, whatever is at the path now.
std::string loaded_identity(const Path& library);

/// Throws `compile_failed` with NVRTC's log if the source is at fault. Otherwise `log` gets that.
Artifact run_nvrtc(const NvrtcJob& job, std::string* log = nullptr);

}  // namespace opforge::internal
