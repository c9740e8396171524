#include "builder/compile/compiler.hpp"

#include "builder/compile/compiler_log.hpp"
#include "builder/compile/jobs.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

constexpr std::chrono::seconds describe_limit(60);

std::string advice(const std::string& log, const Toolchain& toolchain, const Strings& missing) {
  std::string notes;
  if (log.find("open source file") != std::string::npos &&
      !(toolchain.headers && toolchain.headers->complete)) {
    notes += "\nnote: " + (toolchain.headers
                               ? partial_headers_message(*toolchain.headers)
                               : missing_headers_message(toolchain.nvrtc.abilities.version));
  }
  const bool lacks_name = log.find("is undefined") != std::string::npos ||
                          log.find("must be a class or namespace") != std::string::npos;
  if (lacks_name && !missing.empty()) {
    notes += formatted(
        "\nnote: these headers were not found: {}. If device code needs one, add its folder (-I).",
        join(missing, ", "));
  }
  return notes;
}

}  // namespace

ToolchainChanged::ToolchainChanged(const Path& library)
    : Error(ErrorCode::io,
            formatted("the NVRTC {}, or CUDA's headers, changed while in use. Run this again.",
                      library.native())) {}

Digest Toolchain::key() const {
  return Digest::of_fields({"toolchain 1", nvrtc.identity, headers_digest.hex() + preparation});
}

Ingredients ingredients_of(const Request& request, const Toolchain* toolchain) {
  Ingredients ingredients{.options = request.options, .entry = request.entry};
  for (const auto& [name, text] : request.headers->files) {
    ingredients.files.emplace(name, Digest::of(text).hex().substr(0, 12));
  }
  if (toolchain == nullptr) {
    return ingredients;
  }
  const NvrtcInstall& nvrtc = toolchain->nvrtc;
  ingredients.toolchain = {
      {"NVRTC", formatted("{} ({})", nvrtc.abilities.version.text(), nvrtc.identity.substr(0, 8))}};
  if (toolchain->headers) {
    ingredients.toolchain["CUDA's headers"] =
        formatted("{} ({})", toolchain->headers->version.text(),
                  toolchain->headers_digest.hex().substr(0, 8));
  }
  if (request.from_user()) {
    ingredients.toolchain["opforge-inspect"] =
        has_inspector() ? formatted("version {}", preparation_version) : "absent";
  }
  return ingredients;
}

void Compiler::confine(const Toolchain& toolchain, std::uint64_t memory) {
  const Paths folders = toolchain.headers.value_or(CudaHeaders{}).folders;
  isolation_ = Isolation::always;
  // NVRTC's libraries are loaded while they can still be read.
  helper_.begin_with("describe", {toolchain.nvrtc.file.path.native()});
  helper_.confine(memory, folders);
  inspector_.confine(memory, folders);
}

bool Compiler::uses_helper() const {
  return isolation_ == Isolation::always || helper_.is_installed();
}

void Compiler::expect_identity(const Path& library, const std::string& wanted,
                               const std::string& loaded) {
  if (loaded != wanted) {
    helper_.stop();
    throw ToolchainChanged(library);
  }
}

NvrtcAbilities Compiler::describe(const Path& library, const std::string& identity) {
  const Strings answer = uses_helper()
                             ? helper_.ask("describe", {library.native()}, describe_limit)
                             : Strings{ask_nvrtc(library).encode(), loaded_identity(library)};
  expect_identity(library, identity, answer.at(1));
  return NvrtcAbilities::decode(answer.at(0));
}

Artifact Compiler::compile(const Request& request, const Toolchain& toolchain,
                           std::chrono::milliseconds limit) {
  const CudaVersion version = toolchain.nvrtc.abilities.version;
  log_debug("compiling {}", request.description());
  const Stopwatch watch;
  Strings missing;
  try {
    Artifact artifact;
    if (request.from_user()) {
      artifact = compile_users(request, toolchain, limit, missing);
    } else if (uses_helper() || toolchain.headers) {
      artifact = decode_artifact(
          helper_.ask("compile", plain_job(request, toolchain).encode(), limit).at(0));
    } else {
      artifact = run_nvrtc(plain_job(request, toolchain));
    }
    expect_identity(toolchain.nvrtc.file.path, toolchain.nvrtc.identity, artifact.nvrtc_identity);
    artifact.request_key = request.key().hex();
    artifact.ingredients = ingredients_of(request, &toolchain);
    log_debug(
        "compiled {} with NVRTC {} in {:.1f} ms ({} registers, {} bytes of stack, {} spilled)",
        request.description(), version.text(), watch.milliseconds(), artifact.registers,
        artifact.stack_bytes, artifact.spill_bytes);
    return artifact;
  } catch (const ToolchainChanged&) {
    throw;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed) {
      fail(error.code(), "cannot compile {}: {}", request.description(), error.what());
    }
    const std::string log = readable_log(error.what(), *request.headers, request.entry_origin);
    fail(error.code(), "cannot compile {} with NVRTC {}:\n{}{}", request.description(),
         version.text(), log, advice(log, toolchain, missing));
  }
}

Strings Compiler::compile_amending(NvrtcJob& job, std::chrono::milliseconds limit) {
  try {
    return helper_.ask("compile", job.encode(), limit);
  } catch (const Error& first) {
    if (first.code() != ErrorCode::compile_failed || !amend(job, first.what())) {
      throw;
    }
    try {
      return compile_amending(job, limit);
    } catch (const Error& second) {
      // A helper that was killed says nothing about the source.
      throw Error(second.code() == ErrorCode::io ? second : first);
    }
  }
}

Artifact Compiler::compile_users(const Request& request, const Toolchain& toolchain,
                                 std::chrono::milliseconds limit, Strings& missing) {
  // The helper loads NVRTC while the inspector works.
  helper_.tell("describe", {toolchain.nvrtc.file.path.native()});
  const std::optional<Slice> slice = slice_for(request, toolchain, inspector_);
  NvrtcJob job = users_job(request, toolchain, slice);
  if (slice && request.needs_slice()) {
    missing = slice->missing;
  }
  const Strings answer = compile_amending(job, limit);
  if (request.kind == SourceKind::extension) {
    // Its warnings are not its users' to mend, and its host code needs none of the facts below.
    Artifact artifact = decode_artifact(answer.at(0));
    artifact.preparation = preparation_version;
    return artifact;
  }
  if (job.target.is_ptx()) {
    // Only ptxas finds an instruction that the target lacks. The driver would, on another machine.
    job.target.format = Target::Format::cubin;
    helper_.ask("compile", job.encode(), limit);
  }
  Artifact artifact = decode_artifact(answer.at(0));
  artifact.preparation = preparation_version;
  add_source_facts(artifact, request, slice);
  artifact.emulated = emulated_lines(answer.at(1), *request.headers);
  // Every variant has the same warnings, so each text shows once.
  if (const std::string warnings =
          readable_log(answer.at(1), *request.headers, request.entry_origin);
      !warnings.empty()) {
    warn_once(Digest::of(warnings).hex(), formatted("in {}:\n{}", request.op, warnings));
  }
  return artifact;
}

}  // namespace opforge::internal
