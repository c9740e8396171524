#include "builder/compile/toolchains.hpp"

#include <algorithm>

#include "builder/sources/prelude.hpp"
#include "support/elf.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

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

/// A hash of the files' paths, sizes and times.
std::string appearance_of(const Paths& files) {
  Strings fields;
  for (const Path& file : files) {
    const FileStatus status = status_of(file).value_or(FileStatus{});
    fields.push_back(formatted("{} {} {}.{}", file.native(), status.st_size, status.st_mtim.tv_sec,
                               status.st_mtim.tv_nsec));
  }
  return Digest::of_fields(fields).hex();
}

/// The names by which a request may reach CUDA's headers.
std::set<std::string> cuda_headers_of(const Request& request) {
  const SourceSet& sources = *request.headers;
  std::set<std::string> names = sources.external;
  if (request.from_user()) {
    std::erase_if(names, [&](const std::string& name) {
      return stand_in_for(name) || (is_for_nvcc(request.kind) && !is_device_header(name));
    });
  }
  // A stand-in or the inspector adds these. Their release is all that counts of any others.
  const bool adds = request.needs_slice();
  for (const auto& [sign, header] :
       {std::pair{"half", "cuda_fp16.h"}, {"bfloat16", "cuda_bf16.h"}}) {
    if (adds && sources.mentions(sign)) {
      names.insert(header);
    }
  }
  if (sources.external.contains("cub/cub.cuh") || (adds && sources.mentions("cub::"))) {
    names.insert("cub/version.cuh");
  }
  return names;
}

}  // namespace

std::string present_identity(const Path& library) {
  try {
    return library_identity(library);
  } catch (const Error&) {
    return "";
  }
}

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

Toolchain Toolchains::complete(const NvrtcInstall& nvrtc, const Request& request) {
  Toolchain toolchain{.nvrtc = nvrtc};
  if (!request.headers->external.empty()) {
    const std::set<std::string> names = cuda_headers_of(request);
    Strings wanted(names.begin(), names.end());
    wanted.push_back(nvrtc.file.path.native() + nvrtc.identity);
    toolchain =
        toolchains_.get(Digest::of_fields(wanted), [&] { return with_headers(nvrtc, names); });
  }
  if (request.from_user()) {
    toolchain.preparation = formatted("{} {}", preparation_version, has_inspector());
  }
  return toolchain;
}

void Toolchains::check_unchanged(const Toolchain& toolchain, const Request& request) {
  const NvrtcInstall& nvrtc = toolchain.nvrtc;
  if (present_identity(nvrtc.file.path) != nvrtc.identity ||
      (!request.headers->external.empty() &&
       with_headers(nvrtc, cuda_headers_of(request)).headers_digest != toolchain.headers_digest)) {
    forget();
    throw ToolchainChanged(nvrtc.file.path);
  }
}

void Toolchains::forget() {
  search_.clear();
  candidates_.clear();
  toolchains_.clear();
}

Toolchain Toolchains::with_headers(const NvrtcInstall& nvrtc, const std::set<std::string>& names) {
  Toolchain toolchain{nvrtc, find_cuda_headers(nvrtc.file.path, nvrtc.abilities.version)};
  if (toolchain.headers) {
    toolchain.headers_digest = Digest::of_fields(
        {hash_headers(names, toolchain.headers->folders).hex(), toolchain.headers->version.text()});
  }
  return toolchain;
}

/// CUB reaches a thousand files. So the hash is cached, and holds while they look the same.
Digest Toolchains::hash_headers(const std::set<std::string>& names, const Paths& folders) {
  Paths named;
  for (const Path& folder : folders) {
    for (const auto& name : names) {
      named.push_back(folder / name);
    }
  }
  Paths read;
  if (named.empty()) {
    return digest_of_headers(names, folders, read);
  }
  const auto key = Digest::of_fields({"header hash 1", appearance_of(named)});
  const auto entry = cache_.find_or_make(key, [&] {
    const Digest digest = digest_of_headers(names, folders, read);
    Strings fields = {digest.hex(), appearance_of(read)};
    fields.insert(fields.end(), read.begin(), read.end());
    return Blob{{.kind = probe_kind, .name = "headers", .provenance = folders.front().native()},
                pack_fields(fields)};
  });
  const Strings fields = unpack_fields(entry.payload).value_or(Strings{});
  const auto digest = fields.size() < 2 ? std::nullopt : Digest::from_hex(fields[0]);
  return digest && (entry.made || appearance_of({fields.begin() + 2, fields.end()}) == fields[1])
             ? *digest
             : digest_of_headers(names, folders, read);
}

NvrtcSearch Toolchains::search() {
  return search_.get(true, [&] { return find_nvrtcs(choice_); });
}

NvrtcCandidate Toolchains::examine(const LibraryFile& file, Compiler& compiler) {
  if (auto known = candidates_.find(file.path.native())) {
    return std::move(*known);
  }
  NvrtcCandidate candidate{.file = file};
  try {
    const std::string identity = library_identity(file.path);
    // The path is in the key since a copy of a good library may lack its builtins.
    const auto key = Digest::of_fields({"nvrtc abilities 1", identity, file.path.native()});
    const auto entry = cache_.find_or_make(key, [&] {
      return Blob{{.kind = probe_kind, .name = "nvrtc", .provenance = file.path.native()},
                  compiler.describe(file.path, identity).encode()};
    });
    candidate.install = {file, identity, NvrtcAbilities::decode(entry.payload)};
  } catch (const Error& error) {
    candidate.problem = error.what();
    // A helper that was killed, or a file that is half written, may do better next time.
    if (error.code() == ErrorCode::io) {
      return candidate;
    }
  }
  return candidates_.insert(file.path.native(), candidate);
}

}  // namespace opforge::internal
