#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "builder/compile/inspector.hpp"
#include "builder/compile/nvrtc.hpp"
#include "builder/generate/request.hpp"
#include "builder/probe/cuda_headers.hpp"
#include "builder/probe/helper.hpp"
#include "builder/probe/library_search.hpp"

namespace opforge::internal {

/// An NVRTC on this machine that works.
struct NvrtcInstall {
  LibraryFile file;
  /// Its ELF build-id, which tells apart patch levels that report the same version.
  std::string identity;
  NvrtcAbilities abilities;
};

/// All that the machine decides about one compile.
struct Toolchain {
  NvrtcInstall nvrtc;
  /// Present only for a request that includes headers other than its own.
  std::optional<CudaHeaders> headers;
  /// A hash of those of the CUDA headers that the request can reach.
  Digest headers_digest;
  /// For a user's source: the `preparation_version`, and whether there is an inspector.
  std::string preparation;

  [[nodiscard]] Digest key() const;
};

/// NVRTC or CUDA's headers are no longer what a key was made from, so nothing may be stored under
/// it.
class ToolchainChanged : public Error {
 public:
  explicit ToolchainChanged(const Path& library);
};

/// With no toolchain, it names none.
Ingredients ingredients_of(const Request& request, const Toolchain* toolchain);

/// Runs NVRTC for one thread, in a helper that it keeps between compiles. In the caller's process,
/// NVRTC would set signal handlers, could not be interrupted, and would crash at an exit.
class Compiler {
 public:
  enum class Isolation : std::uint8_t {
    always,
    /// Where the helper is not installed, built-in ops still compile, in this process.
    users_sources,
  };

  Compiler() = default;
  explicit Compiler(Isolation isolation) : isolation_(isolation) {}

  /// From now on, its processes have so much memory, and can read only the toolchain's headers.
  /// Call it first of all.
  void confine(const Toolchain& toolchain, std::uint64_t memory);

  /// Throws ToolchainChanged if the library that answers has another identity. So does `compile`.
  NvrtcAbilities describe(const Path& library, const std::string& identity);

  Inspector& inspector() { return inspector_; }

  /// Errors name the request, and the log in them names the files by their real paths.
  Artifact compile(const Request& request, const Toolchain& toolchain,
                   std::chrono::milliseconds limit);

 private:
  [[nodiscard]] bool uses_helper() const;
  void expect_identity(const Path& library, const std::string& wanted, const std::string& loaded);
  /// See `amend`. If nothing helps, the first error is the one thrown.
  Strings compile_amending(NvrtcJob& job, std::chrono::milliseconds limit);
  Artifact compile_users(const Request& request, const Toolchain& toolchain,
                         std::chrono::milliseconds limit, Strings& missing);

  Isolation isolation_ = Isolation::always;
  Helper helper_;
  Inspector inspector_;
};

}  // namespace opforge::internal
