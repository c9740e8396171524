#include "builder/compile/nvrtc.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "builder/compile/compiler_log.hpp"
#include "builder/compile/kernel_facts.hpp"
#include "builder/compile/written_pointers.hpp"
#include "support/elf.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/memo.hpp"
#include "support/shared_library.hpp"

namespace opforge::internal {
namespace {

// clang-format off
#define OPFORGE_NVRTC_FUNCTIONS(X)            \
  X(error_string, nvrtcGetErrorString)        \
  X(arch_count, nvrtcGetNumSupportedArchs)    \
  X(archs, nvrtcGetSupportedArchs)            \
  X(create, nvrtcCreateProgram)               \
  X(destroy, nvrtcDestroyProgram)             \
  X(add_name, nvrtcAddNameExpression)         \
  X(lowered_name, nvrtcGetLoweredName)        \
  X(compile, nvrtcCompileProgram)             \
  X(log_size, nvrtcGetProgramLogSize)         \
  X(log, nvrtcGetProgramLog)                  \
  X(ptx_size, nvrtcGetPTXSize)                \
  X(ptx, nvrtcGetPTX)                         \
  X(cubin_size, nvrtcGetCUBINSize)            \
  X(cubin, nvrtcGetCUBIN)
// clang-format on

struct Nvrtc {
  CudaVersion version;
  std::string identity;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define OPFORGE_DECLARE(member, function) decltype(&(function)) member = nullptr;
  OPFORGE_NVRTC_FUNCTIONS(OPFORGE_DECLARE)
#undef OPFORGE_DECLARE

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) {
      fail(ErrorCode::no_compiler, "NVRTC {} failed with {}", version.text(), error_string(result));
    }
  }
};

Nvrtc load(const Path& path) {
  const std::string identity = library_identity(path);
  const SharedLibrary library(path);
  if (library_identity(path) != identity) {
    throw Error(ErrorCode::io, "it was replaced while it was being loaded");
  }
  decltype(&nvrtcVersion) get_version = nullptr;
  library.bind(get_version, "nvrtcVersion");
  Nvrtc nvrtc{.identity = identity};
  get_version(&nvrtc.version.major, &nvrtc.version.minor);
  if (nvrtc.version < oldest_cuda) {
    fail(ErrorCode::no_compiler, "it is version {}, and opforge needs {} or later",
         nvrtc.version.text(), oldest_cuda.text());
  }
#define OPFORGE_BIND(member, function) library.bind(nvrtc.member, #function);
  OPFORGE_NVRTC_FUNCTIONS(OPFORGE_BIND)
#undef OPFORGE_BIND

  // NVRTC opens this by soname, which fails for a folder off the library path unless it is loaded.
  const std::string builtins = "libnvrtc-builtins.so." + nvrtc.version.text();
  const Path sibling = real_path(path).parent_path() / builtins;
  const SharedLibrary kept_open(is_file(sibling) ? sibling.native() : builtins);
  return nvrtc;
}

Nvrtc loaded(const Path& path) {
  static auto* libraries = new Memo<std::string, Nvrtc>;
  try {
    return libraries->get(path.native(), [&] { return load(path); });
  } catch (const Error& error) {
    fail(ErrorCode::no_compiler, "cannot use the NVRTC {}: {}", path.native(), error.what());
  }
}

Strings options_for(const NvrtcJob& job, CudaVersion version) {
  Strings options = job.options;
  const auto sets_standard = [](const std::string& option) { return option.starts_with("--std="); };
  if (std::ranges::none_of(options, sets_standard)) {
    options.emplace_back("--std=c++20");
  }
  // --minimal only saves time, so an NVRTC that does not know it can do without.
  if (version < CudaVersion{12, 4}) {
    std::erase(options, "--minimal");
  }
  // NVRTC's own cache calls cuInit, after which a forked child cannot use CUDA.
  if (version >= CudaVersion{12, 9}) {
    options.emplace_back("--no-cache");
  }
  if (!job.target.is_ptx()) {
    options.emplace_back("--ptxas-options=-v");
  }
  // Without this, a header could come from the working directory and be in no key. But CUDA's
  // headers include their neighbours, so those jobs rely on the helper's leaving that directory.
  const auto reads_disk = [](const std::string& option) {
    return option.starts_with("--include-path=");
  };
  if (std::ranges::none_of(options, reads_disk)) {
    options.emplace_back("--no-source-include");
  }
  options.push_back("--gpu-architecture=" + job.target.name());
  return options;
}

class Program {
 public:
  Program(const Nvrtc& nvrtc, const NvrtcJob& job) : nvrtc_(nvrtc) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : job.headers) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    // Internal names hold an id that NVRTC takes from the first external definition. With none, it
    // takes the process's id, and no two compiles give the same bytes.
    const std::string source = job.source + "\n__device__ void opforge_anchor() {}\n";
    nvrtc.check(nvrtc.create(&handle_, source.c_str(), "generated.cu",
                             static_cast<int>(names.size()), texts.data(), names.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtc_.destroy(&handle_); }

  void compile(const Strings& names, const Strings& options) {
    std::vector<const char*> arguments;
    for (const auto& option : options) {
      arguments.push_back(option.c_str());
    }
    for (const auto& name : names) {
      nvrtc_.check(nvrtc_.add_name(handle_, name.c_str()));
    }
    const auto result =
        nvrtc_.compile(handle_, static_cast<int>(arguments.size()), arguments.data());
    if (result == NVRTC_ERROR_COMPILATION || result == NVRTC_ERROR_INVALID_OPTION) {
      throw Error(ErrorCode::compile_failed, log());
    }
    nvrtc_.check(result);
  }

  [[nodiscard]] std::string lowered(const std::string& name) const {
    const char* symbol = nullptr;
    nvrtc_.check(nvrtc_.lowered_name(handle_, name.c_str(), &symbol));
    return symbol;
  }

  [[nodiscard]] std::string log() const { return text(nvrtc_.log_size, nvrtc_.log); }
  [[nodiscard]] std::string ptx() const { return text(nvrtc_.ptx_size, nvrtc_.ptx); }
  [[nodiscard]] std::string cubin() const { return bytes(nvrtc_.cubin_size, nvrtc_.cubin); }

 private:
  using GetSize = decltype(&nvrtcGetPTXSize);
  using GetBytes = decltype(&nvrtcGetPTX);

  std::string bytes(GetSize get_size, GetBytes get_bytes) const {
    std::size_t size = 0;
    nvrtc_.check(get_size(handle_, &size));
    std::string result(size, '\0');
    nvrtc_.check(get_bytes(handle_, result.data()));
    return result;
  }

  std::string text(GetSize get_size, GetBytes get_bytes) const {
    std::string result = bytes(get_size, get_bytes);
    std::erase(result, '\0');
    return result;
  }

  const Nvrtc& nvrtc_;
  nvrtcProgram handle_ = nullptr;
};

Strings names_of(const NvrtcJob& job) {
  return job.kind == NvrtcJob::Kind::extension ? split(job.entry, "\n") : Strings{job.entry};
}

/// NVRTC 12 numbers each call in a comment, and goes on counting from one compile to the next.
std::string without_call_numbers(std::string_view ptx) {
  std::string kept;
  for (auto at = ptx.find(" // callseq "); at != std::string_view::npos;
       at = ptx.find(" // callseq ")) {
    kept += ptx.substr(0, at);
    ptx.remove_prefix(std::min(ptx.size(), ptx.find('\n', at)));
  }
  return kept.append(ptx);
}

/// ptxas knows only the lines of the PTX. A second compile, with line information, gives the
/// user's.
std::string log_with_source_lines(const Nvrtc& nvrtc, const NvrtcJob& job) {
  Program program(nvrtc, job);
  Strings options = options_for(job, nvrtc.version);
  options.emplace_back("--generate-line-info");
  try {
    program.compile(names_of(job), options);
  } catch (const Error& error) {
    return locate_ptxas_errors(error.what(), program.ptx());
  }
  return "";
}

}  // namespace

bool NvrtcAbilities::builds(const Target& target) const {
  const bool knows_suffix = target.scope != Target::Scope::family || version >= CudaVersion{12, 9};
  return knows_suffix && std::ranges::binary_search(sms, target.sm);
}

std::string NvrtcAbilities::encode() const {
  std::string text = std::to_string(version.number());
  for (const int sm : sms) {
    text += formatted(" {}", sm);
  }
  return text;
}

NvrtcAbilities NvrtcAbilities::decode(std::string_view text) {
  NvrtcAbilities abilities;
  for (const auto& word : split(text, " ")) {
    abilities.sms.push_back(static_cast<int>(parse_integer(word).value_or(0)));
  }
  if (abilities.sms.size() < 2) {
    fail(ErrorCode::no_compiler, "an NVRTC names no architecture that it builds for");
  }
  abilities.version = CudaVersion::from_number(abilities.sms.front());
  abilities.sms.erase(abilities.sms.begin());
  return abilities;
}

Strings NvrtcJob::encode() const {
  Strings fields = {library.native(),
                    target.name(),
                    source,
                    entry,
                    pack_fields(options),
                    std::to_string(static_cast<int>(kind))};
  for (const auto& [name, text] : headers) {
    fields.push_back(name);
    fields.push_back(text);
  }
  return fields;
}

NvrtcJob NvrtcJob::decode(const Strings& fields) {
  NvrtcJob job{.library = fields.at(0),
               .target = Target::from_name(fields.at(1)).value_or(Target{}),
               .source = fields.at(2),
               .entry = fields.at(3),
               .options = unpack_fields(fields.at(4)).value_or(Strings{}),
               .kind = static_cast<Kind>(parse_integer(fields.at(5)).value_or(0))};
  for (std::size_t at = 6; at < fields.size(); at += 2) {
    job.headers.emplace(fields[at], fields.at(at + 1));
  }
  return job;
}

NvrtcAbilities ask_nvrtc(const Path& library) {
  const Nvrtc nvrtc = loaded(library);
  int count = 0;
  nvrtc.check(nvrtc.arch_count(&count));
  NvrtcAbilities abilities{.version = nvrtc.version, .sms = std::vector<int>(count)};
  nvrtc.check(nvrtc.archs(abilities.sms.data()));
  std::ranges::sort(abilities.sms);
  return abilities;
}

std::string loaded_identity(const Path& library) {
  return loaded(library).identity;
}

Artifact run_nvrtc(const NvrtcJob& job, std::string* log) {
  const Nvrtc nvrtc = loaded(job.library);
  Program program(nvrtc, job);
  Strings names = names_of(job);
  if (job.kind == NvrtcJob::Kind::described) {
    names.push_back(description_of(job.entry));
  }
  try {
    program.compile(names, options_for(job, nvrtc.version));
  } catch (const Error& error) {
    const bool of_ptx =
        std::string_view(error.what()).find("ptx input, line") != std::string_view::npos;
    if (const std::string located = of_ptx ? log_with_source_lines(nvrtc, job) : "";
        !located.empty()) {
      throw Error(error.code(), located);
    }
    throw;
  }
  Strings symbols = names_of(job);
  for (std::string& name : symbols) {
    name = program.lowered(name);
  }
  Artifact artifact{.target = job.target,
                    .symbol = join(symbols, "\n"),
                    .nvrtc_version = nvrtc.version,
                    .nvrtc_identity = nvrtc.identity};
  const std::string ptx = program.ptx();
  if (job.kind != NvrtcJob::Kind::extension) {
    read_signature(ptx, artifact);
  }
  read_resources(program.log(), ptx, artifact);
  if (job.kind == NvrtcJob::Kind::described) {
    read_parameters(program.lowered(description_of(job.entry)), artifact);
    read_writes(ptx, artifact);
    read_variables(ptx, artifact);
  }
  if (log != nullptr) {
    *log = program.log();
  }
  artifact.image = job.target.is_ptx() ? without_call_numbers(ptx) : program.cubin();
  return artifact;
}

}  // namespace opforge::internal
