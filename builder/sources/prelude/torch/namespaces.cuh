#pragma once

// The headers in this folder stand in for the device code of PyTorch's. Types have PyTorch's names,
// layouts and results. builder/inspect/torch_parts.cpp says which kernels get each header.

namespace c10 {
namespace cuda {}
namespace impl {}
}  // namespace c10
namespace at {
using namespace c10;  // NOLINT(google-build-using-namespace)
namespace cuda {
using namespace c10::cuda;  // NOLINT(google-build-using-namespace)
namespace detail {}
}  // namespace cuda
namespace detail {}
namespace native {
namespace memory {}
}  // namespace native
}  // namespace at
namespace torch {
using namespace at;  // NOLINT(google-build-using-namespace)
namespace headeronly {}
}  // namespace torch

// Where releases differ, these choose one. Without them, the stand-ins follow PyTorch 2.11.
#if defined(TORCH_VERSION_MAJOR) && defined(TORCH_VERSION_MINOR)
#define OPFORGE_TORCH_RELEASE (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)
#else
#define OPFORGE_TORCH_RELEASE 211
#endif
