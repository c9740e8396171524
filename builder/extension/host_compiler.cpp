#include "builder/extension/host_compiler.hpp"

#include <algorithm>

#include "builder/extension/kernel_bodies.hpp"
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

/// The largest of PyTorch's headers that the file includes anyway.
std::optional<std::string> heavy_header_of(const Unit& unit) {
  for (const auto& [included, header] : {std::pair{"torch/extension.h", "torch/extension.h"},
                                         {"torch/python.h", "torch/extension.h"},
                                         {"torch/torch.h", "torch/all.h"},
                                         {"torch/all.h", "torch/all.h"},
                                         {"torch/script.h", "torch/script.h"},
                                         {"torch/types.h", "torch/types.h"},
                                         {"ATen/ATen.h", "ATen/ATen.h"}}) {
    if (unit.source->sources().external.contains(included)) {
      return header;
    }
  }
  return std::nullopt;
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

}  // namespace

HostResult Clang::run(const std::string& command, const HostJob& job) {
  const Stopwatch watch;
  HostResult result = HostResult::decode(program_.ask(command, job.encode(), longest_step));
  log_debug("Clang did {} in {:.0f} ms: {}", command, watch.milliseconds(),
            join(job.arguments, " "));
  return result;
}

HostCompiler::HostCompiler(Cache& cache, const Kit& kit, Path folder, bool with_cuda)
    : cache_(cache),
      kit_(kit),
      folder_(std::move(folder)),
      with_cuda_(with_cuda),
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

HostResult HostCompiler::cached(const std::string& command, const HostJob& job,
                                const Labels& labels, const std::string& evidence,
                                const std::function<HostResult()>& make) {
  Strings fields = job.encode();
  append(fields, {"host step 1", clang_identity_, command, evidence});
  // Clang reads these too.
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH"}) {
    fields.push_back(environment_text(variable).value_or(""));
  }
  HostResult result;
  cache_.find_or_make(
      Digest::of_fields(fields),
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

std::shared_ptr<const HostCompiler::Header> HostCompiler::make_header(const Unit& unit,
                                                                      const std::string& name,
                                                                      Clang& clang) {
  // Headers can tell only whether code is optimized.
  Flags flags = unit.flags;
  const auto is_level = [](const std::string& flag) { return flag.starts_with("-O"); };
  bool optimizes = false;
  for (const std::string& flag : flags.language) {
    optimizes = is_level(flag) ? flag != "-O0" : optimizes;
  }
  std::erase_if(flags.language,
                [&](const std::string& flag) { return is_level(flag) || flag.starts_with("-g"); });
  flags.language.emplace_back(optimizes ? "-O2" : "-O0");

  // It is made with those of the file's macros that it has a word for, so that files and projects
  // share it. Each one may lead it to more words.
  std::set<std::string> heeded = {"NDEBUG", "TORCH_API_INCLUDE_EXTENSION_H"};
  const Labels labels{.kind = "header", .name = name, .variant = unit.is_cuda ? "CUDA" : "C++"};
  for (;;) {
    HostJob job{.folder = "/", .arguments = shared_arguments(flags, unit.is_cuda)};
    Strings others;
    for (const std::string& flag : flags.macros) {
      const bool is_heeded = heeded.contains(macro_name(flag)) || flag[2] == '_';
      (is_heeded ? job.arguments : others).push_back(flag);
    }
    append(job.arguments, unit.is_cuda ? Strings{"--cuda-host-only"} : Strings{"-x", "c++"});
    append(job.arguments, {"-include", name, own_file("empty.hpp")});
    HostResult words = cached("words", job, labels, "", [&] { return clang.run("words", job); });
    const std::size_t known = heeded.size();
    for (const std::string& flag : others) {
      if (std::ranges::count(words.words, macro_name(flag)) > 0) {
        heeded.insert(macro_name(flag));
      }
    }
    if (heeded.size() > known) {
      continue;
    }
    const HostResult made = cached("precompile", job, labels, "", [&] {
      note_once(formatted("precompiling {} for {}. Later builds find it in the cache.", name,
                          labels.variant));
      return clang.run("precompile", job);
    });
    return std::make_shared<const Header>(made.inputs, std::move(words.tested_macros),
                                          MemoryFile(made.output));
  }
}

std::shared_ptr<const HostCompiler::Header> HostCompiler::header_for(const Unit& unit,
                                                                     Clang& clang) {
  const auto name = heavy_header_of(unit);
  if (!name || !unit.flags.first_headers.empty()) {
    return nullptr;
  }
  Strings key = shared_arguments(unit.flags, unit.is_cuda);
  append(key, unit.flags.macros);
  const auto slot =
      headers_.get(*name + pack_fields(key), [] { return std::make_shared<HeaderSlot>(); });
  std::unique_lock lock(slot->making, std::defer_lock);
  for (Wait wait; !lock.try_lock();) {
    wait.sleep(std::chrono::milliseconds(5));
  }
  try {
    slot->header = slot->header ? slot->header : make_header(unit, *name, clang);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed) {
      throw;
    }
    log_debug("{} cannot be precompiled with these flags: {}", *name, error.what());
    return nullptr;
  }
  const auto header = slot->header;
  lock.unlock();
  return shadows_any(unit.flags.own_folders, header->inputs.installed()) ? nullptr : header;
}

HostResult HostCompiler::object_of(const Unit& unit, Clang& clang) {
  // Clang lists the kernels only if it is given some file as their code.
  const Strings for_host = {"--cuda-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang",
                            own_file("empty.hpp")};
  HostJob job = job_for(unit, unit.is_cuda ? for_host : Strings());
  job.unit = unit.is_cuda ? unit.id() : "";
  const auto with_header = [&](const Header& header) -> std::optional<HostResult> {
    HostJob quick = job;
    quick.tested_macros = header.tested_macros;
    quick.arguments.insert(
        quick.arguments.begin(),
        {"-Xclang", "-fno-validate-pch", "-Xclang", "-include-pch", "-Xclang", header.file.path()});
    try {
      HostResult result = clang.run("host", quick);
      result.inputs.add(header.inputs);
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
  };
  return cached("host", job, {.kind = "object", .name = unit.path.filename()},
                digest_of_texts(unit), [&] {
                  const auto header = header_for(unit, clang);
                  auto result = header ? with_header(*header) : std::nullopt;
                  return result ? std::move(*result) : clang.run("host", job);
                });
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
