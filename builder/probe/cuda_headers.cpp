#include "builder/probe/cuda_headers.hpp"

#include "builder/probe/library_search.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

/// Where the headers are, for libraries in a toolkit or conda prefix, in CUDA 12's wheels, and in a
/// distribution's multiarch folder.
void add_candidates(Paths& candidates, const Path& libraries) {
  const Path prefix = (libraries / "").parent_path().parent_path();
  candidates.push_back(prefix / "include");
  candidates.push_back(prefix.parent_path() / "cuda_runtime/include");
  if (prefix.filename() == "lib") {
    candidates.push_back(prefix.parent_path() / "include");
  }
}

std::optional<CudaHeaders> headers_in(const Path& folder) {
  if (!is_file(folder / "cuda_fp16.h")) {
    return std::nullopt;
  }
  const auto number =
      integer_after(peek_file(folder / "cuda_runtime_api.h"), "#define CUDART_VERSION");
  if (!number) {
    return std::nullopt;
  }
  CudaHeaders headers{.folders = {folder}, .version = CudaVersion::from_number(*number)};
  Paths companions = {folder / "cccl"};
  if (folder.parent_path().filename() == "cuda_runtime") {
    const Path wheels = folder.parent_path().parent_path();
    companions = {wheels / "cuda_cccl/include", wheels / "cuda_nvcc/include"};
  }
  for (const Path& companion : companions) {
    if (is_folder(companion)) {
      headers.folders.push_back(companion);
    }
  }
  return headers;
}

}  // namespace

std::optional<CudaHeaders> find_cuda_headers(const Path& nvrtc, CudaVersion version) {
  Paths candidates;
  add_candidates(candidates, nvrtc.parent_path());
  add_candidates(candidates, real_path(nvrtc).parent_path());
  const LibrarySearch search;
  for (const LibraryFolder& folder : search.folders()) {
    add_candidates(candidates, folder.path);
  }
  std::optional<CudaHeaders> same_major;
  for (const Path& folder : candidates) {
    auto headers = headers_in(folder);
    if (headers && headers->version == version) {
      return headers;
    }
    if (headers && headers->version.major == version.major && !same_major) {
      same_major = std::move(headers);
    }
  }
  return same_major;
}

std::string missing_headers_message(CudaVersion version) {
  return formatted(
      "no CUDA {} headers were found. Built-in ops need none; for sources that include them, pip "
      "install 'nvidia-cuda-runtime{}=={}.*' or set CUDA_HOME.",
      version.major, version.major == 12 ? "-cu12" : "", version.text());
}

}  // namespace opforge::internal
