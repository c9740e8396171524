#pragma once

#include <optional>

#include "builder/probe/cuda_headers.hpp"
#include "builder/probe/python_packages.hpp"
#include "support/text.hpp"

namespace opforge::internal {

/// What this machine has for building extensions. Finding it runs no program.
struct Kit {
  /// Tell Clang where its own headers, GCC's C++ library and the linker are.
  Strings compile_arguments;
  Strings link_arguments;
  /// Those of the runtime first, then CCCL, cuBLAS and the like.
  Paths cuda_includes;
  Paths cuda_libraries;
  CudaVersion cuda;
  /// Only kernels that NVRTC cannot build need it.
  std::optional<Path> libdevice;
  /// What every extension lacks, and what those with CUDA code lack too. Each names a package.
  Strings missing;
  Strings missing_for_cuda;

  [[nodiscard]] Strings all_missing(bool uses_cuda) const;
};

/// `wanted` is PyTorch's release of CUDA. A PyTorch for the CPU has none.
Kit find_kit(const std::optional<CudaVersion>& wanted);

/// Nothing for a PyTorch without CUDA.
std::optional<CudaVersion> cuda_of(const PythonPackage& torch);
/// Those of its own headers, and of Python's if they are there.
Paths include_folders_of(const PythonPackage& torch);

/// All that a CUDA extension for this PyTorch lacks, as sentences.
Strings missing_for_extensions(const std::optional<PythonPackage>& torch);

/// The command that installs the NVIDIA packages that PyTorch lacks.
std::string kit_install_command(CudaVersion cuda);

}  // namespace opforge::internal
