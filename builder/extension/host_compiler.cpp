#include "builder/extension/host_compiler.hpp"

#include <fcntl.h>

#include <algorithm>

#include "builder/extension/kernel_bodies.hpp"
#include "builder/extension/torch_headers.hpp"
#include "builder/probe/installation.hpp"
#include "support/elf.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/log.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {

namespace {

constexpr std::chrono::minutes longest_step(30);

void append(Strings& list, const Strings& more) {
  list.insert(list.end(), more.begin(), more.end());
}

std::string own_file(std::string_view name) {
  return formatted("{}{}", module_files_folder, name);
}

/// Whether the user's folders have a file that would have been read in place of one of these.
bool shadows_any(const Paths& own_folders, const Paths& headers) {
  std::set<Path> names;
  for (const Path& folder : own_folders) {
    for (const Path& entry : list_folder(folder)) {
      names.insert(entry.filename());
    }
  }
  for (const Path& header : headers) {
    bool is_under_root = false;
    for (auto part = header.begin(); part != header.end(); ++part) {
      if (is_under_root && names.contains(*part)) {
        Path rest;
        std::for_each(part, header.end(), [&](const Path& each) { rest /= each; });
        if (std::ranges::any_of(own_folders,
                                [&](const Path& folder) { return is_file(folder / rest); })) {
          return true;
        }
      }
      is_under_root = *part == "include" || *part == "cccl";
    }
  }
  return false;
}

/// A new text gives a new key, so an edit that is undone finds its old object.
std::string digest_of_texts(const Unit& unit) {
  Strings texts;
  for (const auto& [name, text] : unit.source->sources().files) {
    texts.push_back(Digest::of(unit.is_cuda ? without_kernel_bodies(text) : text).hex());
  }
  return Digest::of_fields(texts).hex();
}

std::string macro_name(const std::string& flag) {
  return flag.substr(2, flag.find_first_of("=(") - 2);
}

/// Headers can tell only whether code is optimized.
Flags for_header(Flags flags) {
  const auto is_level = [](const std::string& flag) { return flag.starts_with("-O"); };
  bool optimizes = false;
  for (const std::string& flag : flags.language) {
    optimizes = is_level(flag) ? flag != "-O0" : optimizes;
  }
  std::erase_if(flags.language,
                [&](const std::string& flag) { return is_level(flag) || flag.starts_with("-g"); });
  flags.language.emplace_back(optimizes ? "-O2" : "-O0");
  return flags;
}

}  // namespace

HostResult Clang::run(const std::string& command, const HostJob& job) {
  const Stopwatch watch;
  HostResult result = HostResult::decode(program_.ask(command, job.encode(), longest_step));
  log_debug("Clang did {} in {:.0f} ms: {}", command, watch.milliseconds(),
            join(job.arguments, " "));
  return result;
}

HostCompiler::HostCompiler(Cache& cache, const Kit& kit, Path folder, bool with_cuda,
                           bool tries_lean)
    : cache_(cache),
      kit_(kit),
      folder_(std::move(folder)),
      with_cuda_(with_cuda),
      tries_lean_(tries_lean),
      clang_identity_(library_identity(installation_folder() / "opforge-inspect")) {}

Strings HostCompiler::shared_arguments(const Flags& flags, bool is_cuda) const {
  // GCC built PyTorch, and mangles some templates as Clang did up to 17. And it returns from a
  // function that lacks its `return`.
  Strings arguments = {"-c", "-fPIC", "-Wno-everything", "-fclang-abi-compat=17",
                       "-fno-strict-return"};
  append(arguments, kit_.compile_arguments);
  append(arguments, flags.language);
  for (const Paths& folders : {flags.system_folders, with_cuda_ ? kit_.cuda_includes : Paths()}) {
    for (const Path& folder : folders) {
      append(arguments, {"-isystem", folder});
    }
  }
  if (is_cuda) {
    // The version chooses the runtime's calls that a launch turns into.
    append(arguments, {"-x", "cuda", "--cuda-path=" + own_file(""), "-nocudainc", "-nocudalib",
                       "-fgpu-defer-diag", "-Xclang", "-target-sdk-version=12.0", "-include",
                       own_file("nvcc.hpp")});
  }
  return arguments;
}

HostJob HostCompiler::job_for(const Unit& unit, const Strings& more) const {
  HostJob job{.folder = folder_, .arguments = shared_arguments(unit.flags, unit.is_cuda)};
  append(job.arguments, unit.flags.macros);
  for (const Path& folder : unit.flags.own_folders) {
    job.arguments.push_back("-I" + folder.native());
  }
  for (const Path& header : unit.flags.first_headers) {
    append(job.arguments, {"-include", header});
  }
  if (unit.is_cuda) {
    job.nvcc_macros = {"__NVCC__=1",
                       "__CUDACC_EXTENDED_LAMBDA__=1",
                       "__CUDACC_RELAXED_CONSTEXPR__=1",
                       formatted("__CUDACC_VER_MAJOR__={}", kit_.cuda.major),
                       formatted("__CUDACC_VER_MINOR__={}", kit_.cuda.minor),
                       "__CUDACC_VER_BUILD__=0"};
  } else {
    append(job.arguments, {"-x", "c++"});
  }
  append(job.arguments, more);
  job.arguments.push_back(unit.path);
  return job;
}

Digest HostCompiler::key_of(const std::string& command, const HostJob& job,
                            const std::string& evidence) const {
  Strings fields = job.encode();
  append(fields, {"host step 2", clang_identity_, command, evidence});
  // Clang reads these too.
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH"}) {
    fields.push_back(environment_text(variable).value_or(""));
  }
  return Digest::of_fields(fields);
}

HostResult HostCompiler::cached(const std::string& command, const HostJob& job,
                                const Labels& labels, const std::string& evidence,
                                const std::function<HostResult()>& make) {
  HostResult result;
  cache_.find_or_make(
      key_of(command, job, evidence),
      [&] {
        result = make();
        return Blob{labels, pack_fields(result.encode())};
      },
      [&](const std::string& payload) {
        result = HostResult::decode(expect_fields(payload, 1));
        return result.inputs.are_current();
      });
  return result;
}

std::shared_ptr<const HostCompiler::Header> HostCompiler::precompiled(const HostJob& job,
                                                                      const Labels& labels,
                                                                      Clang& clang) {
  // The payload is the size of the facts on a line, the facts, and the header.
  std::shared_ptr<Header> header;
  const auto make = [&] {
    note_once(formatted("precompiling {} for {}. Later builds find it in the cache.", labels.name,
                        labels.variant));
    header = std::make_shared<Header>(HostResult(), MemoryFile(""));
    HostJob to_file = job;
    to_file.header_file = header->file.path();
    header->facts = clang.run("precompile", to_file);
    clang.restart();
    const std::string facts = pack_fields(header->facts.encode());
    return Blob{labels, formatted("{}\n{}", facts.size(), facts) +
                            File::open(to_file.header_file, O_RDONLY).read_all(largest_blob)};
  };
  const auto serves = [&](std::string_view payload) {
    const std::size_t line = payload.find('\n');
    const std::size_t size = parse_size(payload.substr(0, line)).value_or(0);
    HostResult facts = HostResult::decode(expect_fields(payload.substr(line + 1, size), 1));
    if (facts.inputs.are_current()) {
      header =
          std::make_shared<Header>(std::move(facts), MemoryFile(payload.substr(line + 1 + size)));
    }
    return header != nullptr;
  };
  cache_.find_or_make(key_of("precompile", job, ""), make, serves);
  return header;
}

std::shared_ptr<const HostCompiler::Header> HostCompiler::make_header(const Unit& unit,
                                                                      const std::string& name,
                                                                      bool is_lean, Clang& clang) {
  const Flags flags = for_header(unit.flags);

  // It is made with those of the file's macros that it has a word for, so that files and projects
  // share it. Each one may lead it to more words.
  std::set<std::string> heeded = {"NDEBUG", "TORCH_API_INCLUDE_EXTENSION_H"};
  const Labels labels{.kind = "header", .name = name, .variant = unit.is_cuda ? "CUDA" : "C++"};
  for (;;) {
    HostJob job{.folder = "/", .arguments = shared_arguments(flags, unit.is_cuda)};
    Strings others;
    for (const std::string& flag : flags.macros) {
      if (heeded.contains(macro_name(flag)) || flag[2] == '_') {
        job.arguments.push_back(flag);
      } else {
        others.push_back(macro_name(flag));
      }
    }
    append(job.arguments, unit.is_cuda ? Strings{"--cuda-host-only"} : Strings{"-x", "c++"});
    append(job.arguments, {"-include", name, own_file("header_end.hpp")});
    const auto heeds_more = [&](const HostResult& facts) {
      const std::size_t known = heeded.size();
      for (const std::string& macro : others) {
        if (std::ranges::count(facts.words, macro) > 0) {
          heeded.insert(macro);
        }
      }
      return heeded.size() > known;
    };
    // Asking first is quicker than precompiling twice. But PyTorch's own macro is hardly a word.
    if (!others.empty() && others != Strings{"TORCH_EXTENSION_NAME"} &&
        heeds_more(cached("words", job, labels, "", [&] { return clang.run("words", job); }))) {
      continue;
    }
    if (is_lean) {
      job.unread_headers = rarely_called_headers();
      job.read_headers = headers_of_common_ops();
    }
    if (auto header = precompiled(job, labels, clang); !heeds_more(header->facts)) {
      return header;
    }
  }
}

std::shared_ptr<const HostCompiler::Header> HostCompiler::header_for(const Unit& unit, bool is_lean,
                                                                     Clang& clang) {
  const auto name = heavy_header_of(*unit.source);
  if (!name || !unit.flags.first_headers.empty()) {
    return nullptr;
  }
  Strings key = shared_arguments(unit.flags, unit.is_cuda);
  append(key, unit.flags.macros);
  key.emplace_back(is_lean ? "lean" : "whole");
  const auto slot =
      headers_.get(*name + pack_fields(key), [] { return std::make_shared<HeaderSlot>(); });
  std::unique_lock lock(slot->making, std::defer_lock);
  for (Wait wait; !lock.try_lock();) {
    wait.sleep(std::chrono::milliseconds(5));
  }
  try {
    slot->header = slot->header ? slot->header : make_header(unit, *name, is_lean, clang);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed) {
      throw;
    }
    log_debug("{} cannot be precompiled with these flags: {}", *name, error.what());
    return nullptr;
  }
  const auto header = slot->header;
  lock.unlock();
  return shadows_any(unit.flags.own_folders, header->facts.inputs.installed()) ? nullptr : header;
}

std::optional<HostResult> HostCompiler::with_header(const Unit& unit, HostJob job, bool is_lean,
                                                    Clang& clang) {
  const auto header = header_for(unit, is_lean, clang);
  if (!header) {
    return std::nullopt;
  }
  job.tested_macros = header->facts.tested_macros;
  job.arguments.insert(job.arguments.begin(), {"-Xclang", "-fno-validate-pch", "-Xclang",
                                               "-include-pch", "-Xclang", header->file.path()});
  try {
    HostResult result = clang.run("host", job);
    result.inputs.add(header->facts.inputs);
    return result.needs_plain_headers ? std::nullopt : std::optional(std::move(result));
  } catch (const Error& error) {
    // The header came earlier than the file has it, and may bring more names.
    const std::string_view log = error.what();
    if (log.find("ambiguous") == std::string::npos &&
        log.find("redefinition") == std::string::npos) {
      throw;
    }
    return std::nullopt;
  }
}

HostResult HostCompiler::object_of(const Unit& unit, Clang& clang) {
  // Clang lists the kernels only if it is given some file as their code.
  const Strings for_host = {"--cuda-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang",
                            own_file("empty.hpp")};
  HostJob job = job_for(unit, unit.is_cuda ? for_host : Strings());
  job.unit = unit.is_cuda ? unit.id() : "";
  const auto make = [&] {
    auto result = with_header(unit, job, tries_lean_, clang);
    if (result && !result->missing_body.empty()) {
      log_debug("{} needs {}, which the lean header lacks", unit.path.native(),
                result->missing_body);
      result = with_header(unit, job, /*is_lean=*/false, clang);
    }
    return result ? std::move(*result) : clang.run("host", job);
  };
  return cached("host", job, {.kind = "object", .name = unit.path.filename()},
                digest_of_texts(unit), make);
}

HostResult HostCompiler::own_object(const std::string& name, Clang& clang) {
  HostJob job{.folder = "/",
              .arguments = shared_arguments(
                  {.language = {"-std=c++17", "-O2", "-fvisibility-inlines-hidden"}}, false)};
  job.arguments.push_back(own_file(name));
  return cached("host", job, {.kind = "object", .name = name}, "",
                [&] { return clang.run("host", job); });
}

std::string HostCompiler::contents_object(std::string_view contents, Clang& clang) {
  const MemoryFile file(contents);
  return clang
      .run("host", {.folder = "/",
                    .arguments = {"-c", "-fPIC", "-x", "c++",
                                  formatted("-DOPFORGE_CONTENTS=\"{}\"", file.path().native()),
                                  own_file("contents.hpp")}})
      .output;
}

HostResult HostCompiler::ptx_of(const Unit& unit, int sm, const Strings& symbols, Clang& clang) {
  // Every driver for CUDA 12 reads PTX 8.0.
  Strings more = {"--cuda-device-only",       formatted("--cuda-gpu-arch=sm_{}", sm),
                  "--cuda-feature=+ptx80",    "-Xclang",
                  "-mlink-builtin-bitcode",   "-Xclang",
                  kit_.libdevice.value_or("")};
  append(more, clang_device_flags(unit.flags));
  HostJob job = job_for(unit, more);
  job.kept = symbols;
  return cached(
      "gpu", job,
      {.kind = "object", .name = unit.path.filename(), .target = formatted("compute_{}", sm)},
      unit.source->identity().hex(), [&] { return clang.run("gpu", job); });
}

}  // namespace opforge::internal
