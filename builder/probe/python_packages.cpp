#include "builder/probe/python_packages.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <bit>

#include "builder/probe/installation.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

// Names are tried one by one, which is quicker than listing a folder such as /usr/lib.
constexpr int newest_python_minor = 18;
constexpr int oldest_python_minor = 8;

void add_prefix(Paths& folders, const Path& prefix) {
  for (int minor = newest_python_minor; minor >= oldest_python_minor; --minor) {
    const Path library = formatted("{}/lib/python3.{}", prefix.native(), minor);
    if (is_folder(library)) {
      folders.push_back(library / "site-packages");
      folders.push_back(library / "dist-packages");
    }
  }
}

/// If this process is a Python: the environment that it was started from, and its base.
Paths running_pythons() {
  const Path program = real_path("/proc/self/exe");
  const auto* started_as = std::bit_cast<const char*>(::getauxval(AT_EXECFN));
  if (!program.filename().native().starts_with("python") || started_as == nullptr) {
    return {};
  }
  return {real_path(Path(started_as).parent_path()).parent_path(),
          program.parent_path().parent_path()};
}

/// The quoted text on a line such as `cuda: Optional[str] = '13.0'`.
std::string assigned_text(const std::string& source, std::string_view name) {
  for (const auto& line : split(source, "\n")) {
    const Strings pieces = split(line, "'\"");
    if (pieces.size() >= 2 && trim(line.substr(0, line.find_first_of(":="))) == name) {
      return pieces[1];
    }
  }
  return "";
}

std::optional<PythonPackage> find_package(const char* name, const char* version_file,
                                          const char* version_name) {
  for (const Path& folder : site_folders()) {
    const std::string source = peek_file(folder / name / version_file);
    if (!source.empty()) {
      return PythonPackage{folder / name, assigned_text(source, version_name),
                           assigned_text(source, "cuda"), assigned_text(source, "hip")};
    }
  }
  return std::nullopt;
}

}  // namespace

Paths site_folders() {
  Paths folders = environment_paths("PYTHONPATH");
  // A wheel installs this code as <site>/opforge/lib/opforge.
  if (const Path package = installation_folder().parent_path().parent_path();
      is_file(package / "__init__.py")) {
    folders.push_back(package.parent_path());
  }
  Paths prefixes = running_pythons();
  for (const auto& prefix : {environment_path("VIRTUAL_ENV"), prefix_on_path("python3"),
                             environment_path("CONDA_PREFIX")}) {
    if (prefix && std::ranges::count(prefixes, *prefix) == 0) {
      prefixes.push_back(*prefix);
    }
  }
  for (const Path& prefix : prefixes) {
    add_prefix(folders, prefix);
  }
  folders.push_back(installation_folder());
  if (const auto home = environment_path("HOME")) {
    add_prefix(folders, *home / ".local");
  }
  add_prefix(folders, system_root() / "usr/local");
  return folders;
}

std::optional<PythonPackage> find_torch() {
  return find_package("torch", "version.py", "__version__");
}

std::optional<PythonPackage> find_deepspeed() {
  return find_package("deepspeed", "git_version_info_installed.py", "version");
}

}  // namespace opforge::internal
