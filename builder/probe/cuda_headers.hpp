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
  /// It has crt/ and CCCL too, which pip ships apart. cuda_fp16.h and cuda_bf16.h need neither.
  bool complete = false;
};

/// The headers to use with an NVRTC: those of its own release if there are any, else of its major
/// version. Among equals, a complete set comes first, then one installed with it.
std::optional<CudaHeaders> find_cuda_headers(const Path& nvrtc, CudaVersion version);

/// Says that there are no headers for this NVRTC, and how to get them.
std::string missing_headers_message(CudaVersion version);
std::string partial_headers_message(const CudaHeaders& headers);

}  // namespace opforge::internal
