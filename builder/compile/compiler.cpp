#include "builder/compile/compiler.hpp"

#include "builder/generate/op_source.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

constexpr std::chrono::seconds describe_limit(60);

/// Puts real paths in place of the names that NVRTC was given, and drops what says nothing new.
std::string readable_log(std::string_view log, const Request& request) {
  Strings lines;
  bool repeat = false;
  for (std::string line : split(log, "\n")) {
    // NVRTC quotes the entry in a file of its own too, and repeats any error that is in it.
    const bool from_name_map = line.starts_with("__nv_name_map(");
    if (!line.starts_with(' ')) {
      repeat = from_name_map && !lines.empty();
    }
    if (repeat || line.starts_with("ptxas info") ||
        line.find(" bytes stack frame") != std::string::npos ||
        line.ends_with("of \"generated.cu\".")) {
      continue;
    }
    if (from_name_map || line.starts_with(entry_file_name)) {
      line.replace(0, line.find(')') + 1, request.entry_origin);
    }
    for (const auto& [name, path] : request.headers->paths) {
      if (line.starts_with(name + "(")) {
        line.replace(0, name.size(), path.native());
      } else if (line.ends_with(" of " + name)) {
        line.replace(line.size() - name.size(), name.size(), path.native());
      }
    }
    lines.push_back(std::move(line));
  }
  return join(lines, "\n");
}

}  // namespace

Digest Toolchain::key() const {
  return Digest::of_fields({"toolchain 1", nvrtc.identity, headers_digest.hex()});
}

NvrtcAbilities Compiler::describe(const Path& library) {
  if (isolation_ != Isolation::always) {
    return ask_nvrtc(library);
  }
  return NvrtcAbilities::decode(helper_.ask("describe", {library.native()}, describe_limit).at(0));
}

Artifact Compiler::compile(const Request& request, const Toolchain& toolchain,
                           std::chrono::milliseconds limit) {
  NvrtcJob job{.library = toolchain.nvrtc.file.path,
               .target = request.target,
               .source = request.source,
               .entry = request.entry,
               .options = request.options,
               .headers = request.headers->files};
  for (const Path& folder : toolchain.headers.value_or(CudaHeaders{}).folders) {
    job.options.push_back("--include-path=" + folder.native());
  }
  const CudaVersion version = toolchain.nvrtc.abilities.version;
  log_debug("compiling {}", request.description());
  const Stopwatch watch;
  try {
    Artifact artifact;
    if (isolation_ == Isolation::always || request.from_user || toolchain.headers) {
      const Strings answer = helper_.ask("compile", job.encode(), limit);
      artifact = decode_artifact(answer.at(0));
      // Every variant has the same warnings, so each text shows once.
      if (const std::string warnings = readable_log(answer.at(1), request);
          request.from_user && !warnings.empty()) {
        warn_once(warnings, formatted("in {}:\n{}", request.op, warnings));
      }
    } else {
      artifact = run_nvrtc(job);
    }
    artifact.request_key = request.key().hex();
    artifact.nvrtc_identity = toolchain.nvrtc.identity;
    log_debug(
        "compiled {} with NVRTC {} in {:.1f} ms ({} registers, {} bytes of stack, {} spilled)",
        request.description(), version.text(), watch.milliseconds(), artifact.registers,
        artifact.stack_bytes, artifact.spill_bytes);
    return artifact;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed) {
      fail(error.code(), "cannot compile {}: {}", request.description(), error.what());
    }
    std::string log = readable_log(error.what(), request);
    if (log.find("open source file") != std::string::npos &&
        !(toolchain.headers && toolchain.headers->complete)) {
      log += "\nnote: " + (toolchain.headers ? partial_headers_message(*toolchain.headers)
                                             : missing_headers_message(version));
    }
    fail(error.code(), "cannot compile {} with NVRTC {}:\n{}", request.description(),
         version.text(), log);
  }
}

}  // namespace opforge::internal
