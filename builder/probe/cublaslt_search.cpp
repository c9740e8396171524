#include "builder/probe/cublaslt_search.hpp"

#include <limits>

#include "builder/probe/library_search.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

int newest_major_for(const Gpu& gpu) {
  // CUDA 13 starts at sm_75.
  if (gpu.sm != 0 && gpu.sm < 75) {
    return 12;
  }
  return gpu.driver ? gpu.driver->major : std::numeric_limits<int>::max();
}

}  // namespace

std::optional<CublasLt> find_cublaslt(const Gpu& gpu) {
  for (const LibraryFile& library : LibrarySearch().find("libcublasLt")) {
    if (library.major >= oldest_cuda.major && library.major <= newest_major_for(gpu)) {
      const std::string name = real_path(library.path).filename();
      const auto version = name.find(".so.");
      return CublasLt{library.path, version == std::string::npos ? std::to_string(library.major)
                                                                 : name.substr(version + 4)};
    }
  }
  return std::nullopt;
}

std::string cublaslt_problem(const Gpu& gpu) {
  const bool only_12 = newest_major_for(gpu) <= 12;
  return formatted("no cuBLASLt {} was found in {}. Install one (pip install {}).",
                   only_12 ? "12" : "12 or later", LibrarySearch::description(),
                   only_12 ? "nvidia-cublas-cu12" : "'nvidia-cublas==13.*'");
}

}  // namespace opforge::internal
