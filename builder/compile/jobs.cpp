#include "builder/compile/jobs.hpp"

#include <algorithm>

#include "builder/sources/prelude.hpp"
#include "builder/sources/spelling.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr std::string_view emulation_line = "#include \"prelude/half_emulation.cuh\"\n";

bool mentions(const NvrtcJob& job, std::string_view word) {
  const auto has_it = [&](const std::string& text) { return text.find(word) != std::string::npos; };
  return has_it(job.source) || std::ranges::any_of(job.options, has_it) ||
         std::ranges::any_of(job.headers, [&](const auto& file) { return has_it(file.second); });
}

/// From sm_80 on, only a define takes half-precision arithmetic away.
bool may_lack_half_arithmetic(const NvrtcJob& job) {
  return (!job.target.features().contains(Feature::bf16) || mentions(job, "__CUDA_NO_")) &&
         (mentions(job, "cuda_fp16.h") || mentions(job, "cuda_bf16.h"));
}

void add_option(NvrtcJob& job, const std::string& option) {
  if (std::ranges::count(job.options, option) == 0) {
    job.options.push_back(option);
  }
}

/// `count` for `ns::count<int>`, and for `next(int)::count 0`.
std::string bare_name(std::string_view variable) {
  for (int depth = 0; !variable.empty() && (depth > 0 || variable.ends_with('>'));) {
    depth += static_cast<int>(variable.ends_with('>')) - static_cast<int>(variable.ends_with('<'));
    variable.remove_suffix(1);
  }
  variable.remove_prefix(variable.rfind(':') + 1);
  return std::string(variable.substr(0, variable.find(' ')));
}

/// Makes NVRTC read a slice as nvcc would.
void apply(const Slice& slice, NvrtcJob& job) {
  for (const auto& [name, text] : slice.files) {
    job.headers[name] = text;
  }
  const std::string address = job.kind == NvrtcJob::Kind::described ? "&" + slice.entry : job.entry;
  job.source = slice.preamble + replace_all(job.source, std::exchange(job.entry, address), address);
  // nvcc lets device code use constexpr functions and constants that are not marked for it.
  add_option(job, "--device-as-default-execution-space");
  if (mentions(job, "__int128") || mentions(job, "__uint128")) {
    add_option(job, "--device-int128");
  }
  // What only the host code used is now unused (177, 550). C++20 deprecates `volatile_sum += x`,
  // with which many a reduction ends (3012).
  job.options.emplace_back("--diag-suppress=177,550,3012");
}

/// NVRTC knows each file by a name that holds no path.
void add_line_info(NvrtcJob& job, const SourceSet& sources) {
  add_option(job, "--generate-line-info");
  for (auto& [name, text] : job.headers) {
    std::string path = sources.paths.contains(name) ? sources.paths.at(name).native() : name;
    // PTX has no way to spell these.
    std::ranges::replace_if(
        path, [](unsigned char each) { return each < ' ' || each == '"' || each == '\\'; }, '_');
    text.insert(0, formatted("#line 1 \"{}\"\n", path));
  }
}

}  // namespace

NvrtcJob plain_job(const Request& request, const Toolchain& toolchain) {
  NvrtcJob job{.library = toolchain.nvrtc.file.path,
               .target = request.target,
               .source = request.source,
               .entry = request.entry,
               .options = request.options,
               .headers = request.headers->files};
  for (const Path& folder : toolchain.headers.value_or(CudaHeaders{}).folders) {
    job.options.push_back("--include-path=" + folder.native());
  }
  return job;
}

Inspection inspection_of(const Request& request, const Toolchain& toolchain) {
  const SourceSet& sources = *request.headers;
  Inspection inspection{.root = sources.root,
                        .external = {sources.external.begin(), sources.external.end()},
                        .options = request.options,
                        .target = request.target,
                        .nvrtc = toolchain.nvrtc.abilities.version,
                        .cuda_folders = toolchain.headers.value_or(CudaHeaders{}).folders,
                        .is_file = is_for_nvcc(request.kind),
                        .entry = request.entry,
                        .overload = request.overload,
                        .is_extension = request.kind == SourceKind::extension};
  for (const auto& [name, text] : sources.files) {
    inspection.files.emplace(name, with_macro_includes(text));
  }
  return inspection;
}

std::optional<Slice> slice_for(const Request& request, const Toolchain& toolchain,
                               Inspector& inspector) {
  const Inspection inspection = inspection_of(request, toolchain);
  if (!request.needs_slice()) {
    try {
      return inspector.slice(inspection);
    } catch (const Error& error) {
      log_debug("the parameters of {} have no names: {}", request.description(), error.what());
      return std::nullopt;
    }
  }
  Slice slice = inspector.slice(inspection);
  if (!slice.has_kernel) {
    fail(ErrorCode::unsupported, "the source leaves this kernel out for that target");
  }
  return slice;
}

NvrtcJob users_job(const Request& request, const Toolchain& toolchain,
                   const std::optional<Slice>& slice) {
  NvrtcJob job = plain_job(request, toolchain);
  job.entry = request.address();
  job.kind =
      request.kind == SourceKind::extension ? NvrtcJob::Kind::extension : NvrtcJob::Kind::described;
  if (job.kind == NvrtcJob::Kind::extension) {
    job.options.emplace_back("--disable-warnings");  // They would bury its errors.
  }
  if (job.kind == NvrtcJob::Kind::extension && request.variant.starts_with(trial_prefix) &&
      toolchain.nvrtc.abilities.version >= CudaVersion{12, 8}) {
    job.options.emplace_back("--fdevice-syntax-only");
  }
  if (slice && request.needs_slice()) {
    apply(*slice, job);
  }
  for (auto& [name, text] : job.headers) {
    text = spelled_for_nvrtc(with_macro_includes(text));
  }
  if (request.has_line_info) {
    add_line_info(job, *request.headers);
  }
  job.entry = spelled_for_nvrtc(job.entry);
  job.source = spelled_for_nvrtc(job.source);
  for (std::string& option : job.options) {
    option = option.starts_with("-D") ? spelled_for_nvrtc(option) : option;
  }
  std::string before =
      job.kind == NvrtcJob::Kind::described ? "#include \"prelude/describe.cuh\"\n" : "";
  // An extension gets no more than nvcc would give it.
  if (job.kind == NvrtcJob::Kind::described && may_lack_half_arithmetic(job)) {
    before += emulation_line;
  }
  if (request.entry == templates_entry) {
    before += formatted("__global__ void {}() {{}}\n", templates_entry);
  }
  job.source = before + job.source;

  // The prelude is C++14, which takes any C++11. CCCL defines some of its macros again (47).
  std::ranges::replace(job.options, std::string("--std=c++11"), std::string("--std=c++14"));
  job.options.emplace_back("--diag-suppress=47");
  Strings standard(request.headers->external.begin(), request.headers->external.end());
  if (mentions(job, "cuda.h")) {
    standard.insert(standard.end(), {"stdint.h", "stdlib.h"});
  }
  for (const auto& header : standard) {
    if (const auto text = stand_in_for(header)) {
      job.headers.emplace(header, *text);
    }
  }
  for (const auto& [name, text] : prelude_files()) {
    job.headers.emplace(name, text);
  }
  return job;
}

bool amend(NvrtcJob& job, std::string_view log) {
  const auto says = [&](std::string_view text) { return log.find(text) != std::string_view::npos; };
  // The source has templates of its own for what is emulated.
  if (says("more than one") && job.source.find(emulation_line) != std::string::npos) {
    job.source = replace_all(job.source, emulation_line, "");
    return true;
  }
  // nvcc's default is C++17, where a struct with `= default` still takes its members in braces.
  if (says("no instance of constructor") &&
      std::ranges::none_of(
          job.options, [](const std::string& option) { return option.starts_with("--std="); })) {
    job.options.emplace_back("--std=c++17");
    return true;
  }
  return false;
}

void add_source_facts(Artifact& artifact, const Request& request,
                      const std::optional<Slice>& slice) {
  const Slots none;
  const Slots& parsed = slice ? slice->parameters : none;
  for (std::size_t index = 0; parsed.size() == artifact.parameters.size() && index < parsed.size();
       ++index) {
    Slot& parameter = artifact.parameters[index];
    parameter.name = parsed[index].name;
    // Clang reads with stand-ins for some types, so NVRTC has the last word.
    if (parsed[index].size == parameter.size && parameter.scalar == Scalar::record &&
        parsed[index].element_alignment == parameter.element_alignment) {
      parameter.members = parsed[index].members;
    }
  }
  std::erase_if(artifact.variables, [&](const DeviceVariable& variable) {
    const std::string& name = variable.slot.name;
    if (!slice) {
      return name.starts_with("nv::") || !request.headers->mentions(bare_name(name));
    }
    const bool is_inner = name.find_first_of("<(") != std::string::npos;
    return is_inner ? std::ranges::count(slice->inner_variables, bare_name(name)) == 0
                    : std::ranges::count(slice->variables, name, &Slot::name) == 0;
  });
  for (DeviceVariable& variable : artifact.variables) {
    for (const Slot& declared : slice ? slice->variables : none) {
      if (declared.name == variable.slot.name && declared.size == variable.slot.size) {
        variable.slot = declared;
        variable.is_mutable &= !declared.is_const;
      }
    }
  }
}

}  // namespace opforge::internal
