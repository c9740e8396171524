#include "builder/extension/kit.hpp"

#include <algorithm>

#include "builder/compile/inspector.hpp"
#include "builder/probe/installation.hpp"
#include "builder/probe/library_search.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"

namespace opforge::internal {

namespace {

/// Where the C++ compiler that PyTorch would run is installed, and then the system's.
Paths compiler_prefixes() {
  // It may be `ccache g++`.
  const Strings words = split(environment_text("CXX").value_or("c++"), whitespace);
  const Path program = words.empty() ? "c++" : words.back();
  const auto prefix = program.has_parent_path() ? real_path(program).parent_path().parent_path()
                                                : prefix_on_path(program.c_str());
  return {prefix.value_or(system_root() / "usr"), system_root() / "usr"};
}

/// The folder of the newest GCC whose C++ library has its headers. Ubuntu often has a newer one
/// without, which Clang would choose.
std::optional<Path> gcc_in(const Path& prefix) {
  std::optional<Path> best;
  const auto release = [](const Path& folder) {
    return integer_after(folder.filename().native(), "");
  };
  for (const char* libraries : {"lib/gcc", "lib64/gcc"}) {
    for (const Path& machine : list_folder(prefix / libraries)) {
      for (const Path& folder : list_folder(machine)) {
        const Path headers = Path("include/c++") / folder.filename() / "vector";
        const bool has_headers = is_file(prefix / headers) ||
                                 is_file(prefix / machine.filename() / headers) ||
                                 is_file(folder / "include/c++/vector");
        if (has_headers && is_file(folder / "crtbeginS.o") &&
            (!best || release(folder) > release(*best))) {
          best = folder;
        }
      }
    }
  }
  return best;
}

void add_host_tools(Kit& kit) {
  const Path resources = installation_folder() / "clang";
  if (!has_inspector() || !is_file(resources / "include/stddef.h")) {
    kit.missing.push_back(missing_inspector_message());
  }
  kit.compile_arguments = {"-resource-dir=" + resources.native()};
  for (const Path& prefix : compiler_prefixes()) {
    const auto gcc = gcc_in(prefix);
    if (!gcc) {
      continue;
    }
    kit.compile_arguments.push_back("--gcc-install-dir=" + gcc->native());
    // conda's compilers bring a C library and a linker of their own.
    const Path own = prefix / gcc->parent_path().filename();
    if (is_folder(own / "sysroot")) {
      kit.compile_arguments.push_back("--sysroot=" + (own / "sysroot").native());
    }
    kit.link_arguments = kit.compile_arguments;
    // For omp.h.
    kit.compile_arguments.insert(kit.compile_arguments.end(), {"-idirafter", *gcc / "include"});
    for (const Path& folder : {own, prefix, prefix_on_path("ld").value_or(prefix)}) {
      if (is_file(folder / "bin/ld")) {
        kit.link_arguments.push_back("-B" + (folder / "bin").native());
        return;
      }
    }
    kit.missing.emplace_back("there is no linker. Install binutils.");
    return;
  }
  kit.missing.emplace_back(
      "the headers of GCC's C++ library were not found. Install libstdc++-dev and binutils, which "
      "g++ brings too.");
}

void add_cuda(Kit& kit, CudaVersion wanted) {
  kit.cuda = wanted;
  const auto runtimes = LibrarySearch().find("libcudart");
  const auto runtime = std::ranges::find(runtimes, wanted.major, &LibraryFile::major);
  const auto headers =
      runtime == runtimes.end() ? std::nullopt : find_cuda_headers(runtime->path, wanted);
  if (!headers) {
    kit.missing_for_cuda.push_back(
        formatted("CUDA {0}'s runtime and its headers were not found. Run: pip install "
                  "'nvidia-cuda-runtime{1}=={0}.*' && {2}",
                  wanted.text(), wanted.major == 12 ? "-cu12" : "", kit_install_command(wanted)));
    return;
  }
  kit.cuda = headers->version;
  kit.cuda_includes = headers->folders;
  kit.cuda_libraries = {runtime->path.parent_path()};
  const Path prefix = headers->folders.front().parent_path();
  Paths prefixes = {prefix, prefix.parent_path().parent_path()};
  // For CUDA 12, each library is a package with folders of its own.
  if (prefix.filename() == "cuda_runtime") {
    prefixes = list_folder(prefix.parent_path());
    std::erase_if(prefixes, [](const Path& each) { return each.filename() == "cu13"; });
  }
  for (const Path& each : prefixes) {
    if (is_file(each / "nvvm/libdevice/libdevice.10.bc") && !kit.libdevice) {
      kit.libdevice = each / "nvvm/libdevice/libdevice.10.bc";
    }
    if (each != prefix && prefix.filename() != "cuda_runtime") {
      continue;
    }
    for (auto [folders, folder] : {std::pair(&kit.cuda_includes, each / "include"),
                                   std::pair(&kit.cuda_libraries, each / "lib")}) {
      if (is_folder(folder) && std::ranges::count(*folders, folder) == 0) {
        folders->push_back(folder);
      }
    }
  }
  if (!headers->complete) {
    kit.missing_for_cuda.push_back(formatted("the CUDA {} headers in {} lack crt/ or CCCL. Run: {}",
                                             kit.cuda.text(), headers->folders.front().native(),
                                             kit_install_command(kit.cuda)));
  }
  // Clang's own CUDA header includes this one.
  if (std::ranges::none_of(kit.cuda_includes, [](const Path& folder) {
        return is_file(folder / "curand_mtgp32_kernel.h");
      })) {
    kit.missing_for_cuda.push_back(
        formatted("cuRAND's headers were not found. Run: pip install nvidia-curand{}",
                  wanted.major == 12 ? "-cu12" : ""));
  }
}

/// Such as `lib/python3.12`.
Path python_folder_of(const PythonPackage& torch) {
  return torch.path.parent_path().parent_path();
}

std::optional<Path> python_headers_for(const PythonPackage& torch) {
  const Path python = python_folder_of(torch);
  const Path home = python.parent_path().parent_path();
  // A virtual environment has them where its Python is from.
  for (const Path& prefix : {home, real_path(home / "bin/python").parent_path().parent_path(),
                             prefix_on_path("python3").value_or(home), Path("/usr")}) {
    if (Path folder = prefix / "include" / python.filename(); is_file(folder / "Python.h")) {
      return folder;
    }
  }
  return std::nullopt;
}

}  // namespace

Strings Kit::all_missing(bool uses_cuda) const {
  Strings all = missing;
  if (uses_cuda) {
    all.insert(all.end(), missing_for_cuda.begin(), missing_for_cuda.end());
  }
  return all;
}

Kit find_kit(const std::optional<CudaVersion>& wanted) {
  Kit kit;
  add_host_tools(kit);
  if (wanted) {
    add_cuda(kit, *wanted);
  } else {
    kit.missing_for_cuda.emplace_back("this PyTorch is built without CUDA. Install one with it.");
  }
  return kit;
}

std::optional<CudaVersion> cuda_of(const PythonPackage& torch) {
  const auto major = integer_after(torch.cuda_version, "");
  const auto minor = integer_after(torch.cuda_version, ".").value_or(0);
  return major ? std::optional(CudaVersion::from_number((1000 * *major) + (10 * minor)))
               : std::nullopt;
}

Paths include_folders_of(const PythonPackage& torch) {
  Paths folders = {torch.path / "include", torch.path / "include/torch/csrc/api/include"};
  if (const auto python = python_headers_for(torch)) {
    folders.push_back(*python);
  }
  return folders;
}

Strings missing_for_extensions(const std::optional<PythonPackage>& torch) {
  if (!torch) {
    return {"PyTorch was not found. Run: pip install torch"};
  }
  Strings missing = find_kit(cuda_of(*torch)).all_missing(/*uses_cuda=*/true);
  const std::string python = python_folder_of(*torch).filename();
  if (python.starts_with("python3.") && !python_headers_for(*torch)) {
    missing.push_back(formatted("Python.h was not found. Install {}-dev.", python));
  }
  return missing;
}

std::string kit_install_command(CudaVersion cuda) {
  // Before 12.3, the package of CCCL lacks every header whose name has no suffix.
  return cuda.major == 12
             ? formatted(
                   "pip install 'nvidia-cuda-nvcc-cu12=={0}.*' 'nvidia-cuda-cccl-cu12==12.{1}.*'",
                   cuda.text(), std::max(cuda.minor, 3))
             : formatted(
                   "pip install 'nvidia-cuda-crt=={0}.*' 'nvidia-cuda-cccl=={0}.*' "
                   "'nvidia-nvvm=={0}.*'",
                   cuda.text());
}

}  // namespace opforge::internal
