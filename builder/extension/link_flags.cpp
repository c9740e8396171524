#include "builder/extension/link_flags.hpp"

#include <algorithm>

#include "builder/extension/host_job.hpp"
#include "builder/probe/library_search.hpp"

namespace opforge::internal {

namespace {

std::optional<Path> cuda_library(const std::string& name, const Kit& kit) {
  for (const Path& folder : kit.cuda_libraries) {
    if (const auto found = libraries_in({.path = folder}, "lib" + name); !found.empty()) {
      return found.front().path;
    }
  }
  return std::nullopt;
}

}  // namespace

Strings link_flags_for(const Strings& given, const Kit& kit) {
  Strings flags = kit.link_arguments;
  for (const std::string& flag : given) {
    const auto library = flag.starts_with("-l") ? cuda_library(flag.substr(2), kit) : std::nullopt;
    if (library) {
      flags.push_back(*library);
    } else if (flag == "-fopenmp") {
      flags.emplace_back("-lgomp");
    } else if (flag == "-lcuda") {
      flags.emplace_back("-l:libcuda.so.1");
    } else if (!flag.starts_with("-flto") && flag != "-fuse-linker-plugin") {
      flags.push_back(flag);
    }
  }
  for (const Path& folder : kit.cuda_libraries) {
    flags.push_back("-L" + folder.native());
  }
  return flags;
}

Strings wrapping_flags() {
  constexpr std::string_view mark = "\nOPFORGE_SERVE(";
  const auto files = module_files();
  const std::string_view text = std::ranges::find(files, "calls.cpp", &EmbeddedFile::path)->text;
  // opforge knows a module by its address, which another could get after an unload.
  Strings flags = {"-Wl,-z,nodelete"};
  for (auto at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at)) {
    at += mark.size();
    flags.push_back("-Wl,--wrap=" +
                    std::string(text.substr(at, text.find_first_of(",)", at) - at)));
  }
  return flags;
}

}  // namespace opforge::internal
