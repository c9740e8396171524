#include "builder/compile/toolchains.hpp"

#include <algorithm>

#include "support/elf.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr int oldest_sm_of_cuda_12 = 50;
constexpr int oldest_sm_of_cuda_13 = 75;

std::string why_not(const NvrtcInstall& nvrtc, const Target& target,
                    const std::optional<CudaVersion>& driver) {
  const auto& [version, sms] = nvrtc.abilities;
  if (target.sm < sms.front()) {
    return formatted("NVRTC {} starts at sm_{}", version.text(), sms.front());
  }
  if (target.sm > sms.back()) {
    return formatted("NVRTC {} ends at sm_{}", version.text(), sms.back());
  }
  if (!driver || !nvrtc.abilities.builds(target)) {
    return formatted("NVRTC {} does not know {}", version.text(), target.name());
  }
  return formatted("NVRTC {} is newer than the driver, which supports CUDA {}", version.text(),
                   driver->text());
}

std::string remedy(const Target& target, const std::optional<CudaVersion>& driver) {
  if (target.sm < oldest_sm_of_cuda_12) {
    return "CUDA 12 and later need compute capability 5.0; leave this target out.";
  }
  const bool needs_12 = target.sm < oldest_sm_of_cuda_13 || target.sm == 101;
  const int major = needs_12 ? 12 : driver.value_or(CudaVersion{13, 0}).major;
  if (driver && target.is_ptx() && driver->major == major) {
    return formatted("Install NVRTC {}, or update the driver.", driver->text());
  }
  return formatted("Install {}NVRTC {} ({}), or set OPFORGE_NVRTC to one.",
                   needs_12 ? "" : "a current ", major, nvrtc_install_command(major));
}

}  // namespace

std::vector<NvrtcCandidate> Toolchains::all(Compiler& compiler) {
  std::vector<NvrtcCandidate> candidates;
  for (const LibraryFile& file : search().libraries) {
    candidates.push_back(examine(file, compiler));
  }
  return candidates;
}

std::optional<NvrtcInstall> Toolchains::choose(const Target& target,
                                               const std::optional<CudaVersion>& driver,
                                               Compiler& compiler) {
  for (const LibraryFile& file : search().libraries) {
    auto install = examine(file, compiler).install;
    if (install && install->abilities.builds(target) &&
        driver_loads(driver, install->abilities.version, target)) {
      return install;
    }
  }
  return std::nullopt;
}

std::string Toolchains::explain(const Target& target, const std::optional<CudaVersion>& driver,
                                Compiler& compiler) {
  Strings causes;
  for (const NvrtcCandidate& candidate : all(compiler)) {
    auto cause =
        candidate.install ? why_not(*candidate.install, target, driver) : candidate.problem;
    if (std::ranges::count(causes, cause) == 0) {
      causes.push_back(std::move(cause));
    }
  }
  return causes.empty() ? search_problem()
                        : formatted("{}. {}", join(causes, "; "), remedy(target, driver));
}

Toolchain Toolchains::complete(const NvrtcInstall& nvrtc, const SourceSet& sources) {
  if (sources.external.empty()) {
    return {.nvrtc = nvrtc};
  }
  Strings wanted(sources.external.begin(), sources.external.end());
  wanted.push_back(nvrtc.file.path.native());
  return toolchains_.get(Digest::of_fields(wanted), [&] {
    Toolchain toolchain{.nvrtc = nvrtc,
                        .headers = find_cuda_headers(nvrtc.file.path, nvrtc.abilities.version)};
    if (toolchain.headers) {
      toolchain.headers_digest = digest_of_headers(sources.external, toolchain.headers->folders);
    }
    return toolchain;
  });
}

NvrtcSearch Toolchains::search() {
  return search_.get(true, [&] { return find_nvrtcs(choice_); });
}

NvrtcCandidate Toolchains::examine(const LibraryFile& file, Compiler& compiler) {
  return candidates_.get(file.path.native(), [&] {
    NvrtcCandidate candidate{.file = file};
    try {
      const std::string identity = library_identity(file.path);
      // The path is in the key since a copy of a good library may lack its builtins.
      const auto key = Digest::of_fields({"nvrtc abilities 1", identity, file.path.native()});
      const auto entry = cache_.find_or_make(key, [&] {
        return Blob{{.kind = probe_kind, .name = "nvrtc", .provenance = file.path.native()},
                    compiler.describe(file.path).encode()};
      });
      candidate.install = {file, identity, NvrtcAbilities::decode(entry.payload)};
    } catch (const Error& error) {
      candidate.problem = error.what();
    }
    return candidate;
  });
}

}  // namespace opforge::internal
