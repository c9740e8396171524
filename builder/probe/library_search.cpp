#include "builder/probe/library_search.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "builder/probe/python_packages.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

#ifdef __aarch64__
constexpr const char* toolkit_libraries = "targets/sbsa-linux/lib";
constexpr const char* multiarch_libraries = "usr/lib/aarch64-linux-gnu";
#else
constexpr const char* toolkit_libraries = "targets/x86_64-linux/lib";
constexpr const char* multiarch_libraries = "usr/lib/x86_64-linux-gnu";
#endif

// Names are tried one by one, which is quicker than listing a folder such as /usr/lib. CUDA 11 is
// too old to use, but finding it makes for a better message.
constexpr int newest_cuda_major = 15;
constexpr int oldest_cuda_major = 11;

}  // namespace

LibrarySearch::LibrarySearch() {
  for (const Path& folder : site_folders()) {
    add_wheels(folder);
  }
  if (const auto prefix = environment_path("CONDA_PREFIX")) {
    add_prefix(*prefix, "conda");
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto prefix = environment_path(variable)) {
      add_prefix(*prefix, "CUDA_HOME");
    }
  }
  add_system();
}

std::vector<LibraryFile> LibrarySearch::find(std::string_view stem) const {
  std::vector<LibraryFile> found;
  std::set<std::pair<dev_t, ino_t>> seen;
  const auto keep = [&](const LibraryFile& library) {
    const auto status = status_of(library.path);
    if (status && seen.emplace(status->st_dev, status->st_ino).second) {
      found.push_back(library);
    }
  };
  const std::string prefix = formatted("{}.so", stem);
  for (const Path& path : loaded_libraries()) {
    if (path.filename().native().starts_with(prefix)) {
      const auto major = integer_after(real_path(path).filename().native(), ".so.");
      keep({path.is_absolute() ? path : real_path(path), "process",
            static_cast<int>(major.value_or(0))});
    }
  }
  for (const LibraryFolder& folder : folders_) {
    std::ranges::for_each(libraries_in(folder, stem), keep);
  }
  return found;
}

std::string LibrarySearch::description() {
  const auto variable = [](const char* name) {
    const auto path = environment_path(name);
    if (!path) {
      return formatted("{} (not set)", name);
    }
    return formatted("{} ({}{})", name, path->native(),
                     is_folder(*path) ? "" : ", which does not exist");
  };
  return formatted(
      "this process, the pip wheels of the Python in use, {}, {}, LD_LIBRARY_PATH, "
      "/usr/local/cuda* "
      "and the system's library folders",
      variable("CONDA_PREFIX"), variable("CUDA_HOME"));
}

void LibrarySearch::add(const Path& folder, const char* origin) {
  const auto same = [&](const LibraryFolder& other) {
    return other.path.native() == folder.native();
  };
  if (std::ranges::none_of(folders_, same) && is_folder(folder)) {
    folders_.push_back({folder, origin});
  }
}

void LibrarySearch::add_prefix(const Path& prefix, const char* origin) {
  for (const char* libraries : {"lib64", "lib", toolkit_libraries}) {
    add(prefix / libraries, origin);
  }
}

// CUDA 13's wheels share nvidia/cu13. CUDA 12's have one folder each, such as nvidia/cuda_nvrtc.
void LibrarySearch::add_wheels(const Path& site_packages) {
  const Path nvidia = site_packages / "nvidia";
  if (!is_folder(nvidia)) {
    return;
  }
  for (int major = newest_cuda_major; major >= 13; --major) {
    add(nvidia / formatted("cu{}", major) / "lib", "pip");
  }
  for (const char* package : {"cuda_nvrtc", "cuda_runtime", "cublas"}) {
    add(nvidia / package / "lib", "pip");
  }
}

void LibrarySearch::add_system() {
  for (const Path& folder : environment_paths("LD_LIBRARY_PATH")) {
    add(folder, "system");
  }
  if (const auto prefix = prefix_on_path("nvcc")) {
    add_prefix(*prefix, "system");
  }
  const Path root = system_root();
  add_prefix(root / "usr/local/cuda", "system");
  const Paths local = list_folder(root / "usr/local");
  for (const Path& folder : local | std::views::reverse) {
    if (folder.filename().native().starts_with("cuda-")) {
      add_prefix(folder, "system");
    }
  }
  add_prefix(root / "opt/cuda", "system");
  for (const Path& configuration : list_folder(root / "etc/ld.so.conf.d")) {
    for (const auto& line : split(peek_file(configuration, 4096), "\n")) {
      if (line.starts_with('/')) {
        add(root / trim(line.substr(1)), "system");
      }
    }
  }
  for (const char* folder : {multiarch_libraries, "usr/lib64", "usr/lib"}) {
    add(root / folder, "system");
  }
}

std::vector<LibraryFile> libraries_in(const LibraryFolder& folder, std::string_view stem) {
  std::vector<LibraryFile> found;
  for (int major = newest_cuda_major; major >= oldest_cuda_major; --major) {
    const bool minor_in_name = major == 11 && stem == "libnvrtc";
    const Path path =
        formatted("{}/{}.so.{}{}", folder.path.native(), stem, major, minor_in_name ? ".2" : "");
    if (is_file(path)) {
      found.push_back({path, folder.origin, major});
    }
  }
  return found;
}

}  // namespace opforge::internal
