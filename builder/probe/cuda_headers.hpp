#pragma once

#include <optional>
#include <string>

#include "builder/probe/cuda_version.hpp"
#include "support/file.hpp"

namespace opforge::internal {

/// A set of CUDA headers: the folder of cuda_fp16.h, then those of its companions (CCCL, crt).
struct CudaHeaders {
  Paths folders;
  CudaVersion version;
};

/// The headers to use with an NVRTC: those of its own release if there are any, else of its major
/// version. Among equals, those installed with it come first.
std::optional<CudaHeaders> find_cuda_headers(const Path& nvrtc, CudaVersion version);

/// Says that there are no headers for this NVRTC, and how to get them.
std::string missing_headers_message(CudaVersion version);

}  // namespace opforge::internal
