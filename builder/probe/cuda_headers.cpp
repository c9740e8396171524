#include "builder/probe/cuda_headers.hpp"

#include <algorithm>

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
  const auto has = [&](const char* file) {
    return std::ranges::any_of(headers.folders,
                               [&](const Path& each) { return is_file(each / file); });
  };
  headers.complete = has("crt/mma.h") && has("cuda/std/cstdint");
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
  const auto merit = [&](const CudaHeaders& headers) {
    return std::pair(headers.version == version, headers.complete);
  };
  std::optional<CudaHeaders> best;
  for (const Path& folder : candidates) {
    auto headers = headers_in(folder);
    if (headers && headers->version.major == version.major &&
        (!best || merit(*headers) > merit(*best))) {
      best = std::move(headers);
    }
  }
  return best;
}

std::string missing_headers_message(CudaVersion version) {
  return formatted(
      "no CUDA {} headers were found. Built-in ops need none; for sources that include them, pip "
      "install 'nvidia-cuda-runtime{}=={}.*' or set CUDA_HOME.",
      version.major, version.major == 12 ? "-cu12" : "", version.text());
}

std::string partial_headers_message(const CudaHeaders& headers) {
  return formatted(
      "the CUDA {} headers in {} lack crt/ or CCCL. If a source needs those, pip install {}, or "
      "set CUDA_HOME.",
      headers.version.text(), headers.folders.front().native(),
      headers.version.major == 12 ? "nvidia-cuda-nvcc-cu12 nvidia-cuda-cccl-cu12"
                                  : "nvidia-cuda-crt nvidia-cuda-cccl");
}

}  // namespace opforge::internal
