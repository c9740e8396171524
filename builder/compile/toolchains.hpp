#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/compile/compiler.hpp"
#include "builder/probe/nvrtc_search.hpp"
#include "cache/cache.hpp"
#include "support/memo.hpp"

namespace opforge::internal {

/// The label of a cache entry that holds a fact about the machine, not a kernel.
inline constexpr const char* probe_kind = "probe";

/// An NVRTC that was found: working, or with the reason why it is not.
struct NvrtcCandidate {
  LibraryFile file;
  std::optional<NvrtcInstall> install;
  std::string problem;
};

/// The `library_identity` of what is at the path now; empty if that is no library.
std::string present_identity(const Path& library);

/// Chooses among the machine's NVRTCs. What each can build is cached under its build-id, so a warm
/// process loads none of them. Threads may share it.
class Toolchains {
 public:
  Toolchains(std::optional<Path> choice, Cache& cache)
      : choice_(std::move(choice)), cache_(cache) {}

  /// Every NVRTC that was found, best first.
  std::vector<NvrtcCandidate> all(Compiler& compiler);
  /// Why none was found, if so.
  std::string search_problem() { return search().problem; }

  /// The first NVRTC that builds `target` in a form that `driver` loads.
  std::optional<NvrtcInstall> choose(const Target& target, const std::optional<CudaVersion>& driver,
                                     Compiler& compiler);
  /// Why `choose` finds none, and what to install.
  std::string explain(const Target& target, const std::optional<CudaVersion>& driver,
                      Compiler& compiler);

  /// Pairs the NVRTC with CUDA headers, if the sources may include any.
  Toolchain complete(const NvrtcInstall& nvrtc, const Request& request);

  /// Looks at the files again. If they are not the toolchain's, it forgets and throws
  /// ToolchainChanged.
  void check_unchanged(const Toolchain& toolchain, const Request& request);
  /// Has everything found anew.
  void forget();

 private:
  Toolchain with_headers(const NvrtcInstall& nvrtc, const std::set<std::string>& names);
  NvrtcSearch search();
  Digest hash_headers(const std::set<std::string>& names, const Paths& folders);
  NvrtcCandidate examine(const LibraryFile& file, Compiler& compiler);

  std::optional<Path> choice_;
  Cache& cache_;
  Memo<bool, NvrtcSearch> search_;
  Memo<std::string, NvrtcCandidate> candidates_;
  Memo<Digest, Toolchain> toolchains_;
};

}  // namespace opforge::internal
