#include "builder/extension/build.hpp"

#include <fcntl.h>

#include <algorithm>
#include <deque>
#include <variant>

#include "builder/extension/device_code.hpp"
#include "builder/extension/link_flags.hpp"
#include "builder/extension/torch_headers.hpp"
#include "builder/probe/host.hpp"
#include "builder/probe/installation.hpp"
#include "support/elf.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/log.hpp"
#include "support/parallel.hpp"
#include "support/shared_library.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {

namespace {

/// NVRTC reads none of PyTorch's headers, and what stands in for them differs by release.
void add_torch_version(const Paths& folders, Strings& defines) {
  for (const Path& folder : folders) {
    const std::string text =
        peek_file(folder / "torch/version.h") + peek_file(folder / "torch/headeronly/version.h");
    for (const char* part : {"MAJOR", "MINOR", "PATCH"}) {
      if (const auto number = integer_after(text, formatted("#define TORCH_VERSION_{}", part))) {
        defines.push_back(formatted("TORCH_VERSION_{}={}", part, *number));
      }
    }
  }
}

Unit read_unit(const ExtensionPlan::Source& source, const Path& folder) {
  Unit unit{.path = (folder / source.path).lexically_normal(),
            .is_cuda = source.is_cuda,
            .flags = (source.is_cuda ? from_nvcc : from_gcc)(source.flags, folder)};
  // PyTorch gives an edited module a new name, and most of its files need not be compiled for that.
  const auto is_name = [](const std::string& define) {
    return define.starts_with("TORCH_EXTENSION_NAME=") ||
           define.starts_with("-DTORCH_EXTENSION_NAME=");
  };
  IncludeSearch search{.home = real_path(unit.path.parent_path()),
                       .include_folders = unit.flags.own_folders,
                       .without_frameworks = true};
  if (unit.is_cuda) {
    const SourceOptions macros = SourceOptions{.options = unit.flags.macros}.checked();
    search.defines = macros.defines;
    search.undefines = macros.undefines;
    std::erase_if(search.defines, is_name);
    add_torch_version(unit.flags.system_folders, search.defines);
  }
  unit.source = std::make_shared<const OpSource>(SourceKind::extension, unit.path.filename(),
                                                 std::move(search), unit.flags.device);
  const auto uses_name = [&](const std::string& flag) {
    return !is_name(flag) && flag.find("TORCH_EXTENSION_NAME") != std::string::npos;
  };
  if (!unit.source->mentions("TORCH_EXTENSION_NAME") && unit.flags.first_headers.empty() &&
      std::ranges::none_of(unit.flags.macros, uses_name)) {
    std::erase_if(unit.flags.macros, is_name);
  }
  return unit;
}

std::vector<Unit> read_units(const ExtensionPlan& plan) {
  std::vector<Unit> units(plan.sources.size());
  parallel_for<std::monostate>(units.size(), job_count(0), [&](std::size_t index, auto& /*none*/) {
    units[index] = read_unit(plan.sources[index], plan.folder);
  });
  return units;
}

class Build {
 public:
  Build(Resolver& resolver, const ExtensionPlan& plan, const Kit& kit)
      : plan_(plan),
        kit_(kit),
        files_(read_units(plan)),
        host_(resolver.cache(), kit, plan.folder, plan.cuda.has_value(),
              std::ranges::none_of(files_, calls_rare_headers)),
        device_(resolver, host_, kit) {}

  /// The fields are its inputs and the module.
  Strings run() {
    const bool has_kernels = std::ranges::any_of(files_, &Unit::is_cuda);
    objects_.resize(plan_.sources.size() + (has_kernels ? 1 : 0));
    parallel_for<Tools>(objects_.size(), job_count(0), [&](std::size_t index, Tools& tools) {
      if (index < plan_.sources.size()) {
        compile(index, tools);
      } else {
        objects_[index] = host_.own_object("calls.cpp", tools.clang).output;
      }
    });
    parallel_for<Tools>(postponed_.size(), job_count(0), [&](std::size_t index, Tools& tools) {
      finish(postponed_[index].first, std::move(postponed_[index].second), tools);
    });
    Clang clang;
    if (uses_openmp_) {
      objects_.push_back(host_.own_object("openmp.cpp", clang).output);
    }
    if (has_kernels) {
      std::ranges::sort(units_, {}, &DeviceUnit::id);
      objects_.push_back(
          HostCompiler::contents_object(ModuleContents::encode(plan_.name, units_), clang));
    }
    std::string module = link(has_kernels, clang);
    inputs_.count_whole_texts(start_);
    return {inputs_.encode(), std::move(module)};
  }

 private:
  void compile(std::size_t index, Tools& tools) {
    const Unit& unit = files_[index];
    HostResult result = host_.object_of(unit, tools.clang);
    objects_[index] = std::move(result.output);
    if (result.instances.list.empty() || device_.is_first_of_its_kind(unit, result.instances)) {
      finish(unit, std::move(result), tools);
    } else {
      const std::scoped_lock lock(mutex_);
      postponed_.emplace_back(unit, std::move(result));
    }
  }

  void finish(const Unit& unit, HostResult result, Tools& tools) {
    std::optional<DeviceUnit> device;
    if (!result.instances.list.empty()) {
      device = device_.unit_of(unit, std::move(result.instances), tools, result.inputs);
      for (const auto& [name, path] : unit.source->sources().paths) {
        result.inputs.add_text_read_since(path, start_);
      }
    }
    const std::scoped_lock lock(mutex_);
    inputs_.add(result.inputs);
    uses_openmp_ |= result.uses_openmp;
    if (device) {
      units_.push_back(std::move(*device));
    }
    constexpr double quiet_milliseconds = 10'000;
    if (++done_; plan_.verbose || watch_.milliseconds() > quiet_milliseconds) {
      write_log("note", formatted("building {}: {} of {} files ({})", plan_.name, done_,
                                  plan_.sources.size(), unit.path.filename().native()));
    }
  }

  std::string link(bool has_kernels, Clang& clang) {
    std::deque<MemoryFile> files;
    HostJob job{.folder = plan_.folder, .arguments = has_kernels ? wrapping_flags() : Strings()};
    for (const std::string& object : objects_) {
      job.arguments.push_back(files.emplace_back(object).path());
    }
    std::ranges::copy(link_flags_for(plan_.link_flags, kit_), std::back_inserter(job.arguments));
    // Some linkers write beside their output and then rename, so it cannot be in memory.
    const Path output = formatted("{}.{}", plan_.output.native(), random_name());
    job.arguments.insert(job.arguments.end(), {"-o", output});
    inputs_.add(clang.run("link", job).inputs);
    const File linked = File::open(output, O_RDONLY);
    remove_file(output);
    return linked.read_all(largest_blob);
  }

  const ExtensionPlan& plan_;
  const Kit& kit_;
  const std::filesystem::file_time_type start_ = std::filesystem::file_time_type::clock::now();
  const Stopwatch watch_;
  const std::vector<Unit> files_;
  HostCompiler host_;
  DeviceCode device_;
  Strings objects_;

  std::mutex mutex_;
  Inputs inputs_;
  std::vector<DeviceUnit> units_;
  std::vector<std::pair<Unit, HostResult>> postponed_;
  bool uses_openmp_ = false;
  std::size_t done_ = 0;
};

Digest key_of(const ExtensionPlan& plan, const Kit& kit) {
  Strings fields = {"extension 1",
                    library_identity(module_of(reinterpret_cast<const void*>(&key_of))),
                    library_identity(installation_folder() / "opforge-inspect"),
                    plan.name,
                    plan.folder,
                    pack_fields(link_flags_for(plan.link_flags, kit)),
                    pack_fields({kit.cuda_includes.begin(), kit.cuda_includes.end()})};
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"}) {
    fields.push_back(environment_text(variable).value_or(""));
  }
  for (const auto& [path, is_cuda, flags] : plan.sources) {
    fields.insert(fields.end(), {path, is_cuda ? "cuda" : "", pack_fields(flags)});
  }
  return Digest::of_fields(fields);
}

}  // namespace

void build_extension(Resolver& resolver, ExtensionPlan plan) {
  // For the kernels that Clang builds now. NVRTC's get their lines when they are compiled.
  for (ExtensionPlan::Source& source : plan.sources) {
    if (source.is_cuda && resolver.settings().line_info && resolver.settings().jit) {
      source.flags.emplace_back("-lineinfo");
    }
  }
  const Kit kit = find_kit(plan.cuda);
  const Strings missing = kit.all_missing(
      plan.cuda || std::ranges::any_of(plan.sources, &ExtensionPlan::Source::is_cuda));
  try {
    if (!missing.empty()) {
      throw Error(ErrorCode::no_compiler, join(missing, "\n"));
    }
    make_folders(plan.output.parent_path());
    const auto make = [&] {
      if (!resolver.settings().jit) {
        throw Error(ErrorCode::jit_disabled, "it is not in the cache, and OPFORGE_JIT=0");
      }
      return Blob{{.kind = "extension", .name = plan.name},
                  pack_fields(Build(resolver, plan, kit).run())};
    };
    const auto serves = [](const std::string& payload) {
      return Inputs::decode(expect_fields(payload, 2)[0]).are_current();
    };
    const std::string module = std::move(expect_fields(
        resolver.cache().find_or_make(key_of(plan, kit), make, serves).payload, 2)[1]);
    if (peek_file(plan.output, module.size() + 1) != module) {
      write_atomically(plan.output, module, plan.output.parent_path(), 0755);
    }
  } catch (const Error& error) {
    fail(error.code(), "cannot build the extension {}: {}", plan.name, error.what());
  }
}

}  // namespace opforge::internal
