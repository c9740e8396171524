#pragma once

#include "builder/probe/driver.hpp"
#include "support/shared_library.hpp"

#define OPFORGE_SYMBOL_TEXT(symbol) #symbol

/// Calls any function of the driver, as a program with CUDA of its own would, and throws if it
/// fails.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_CALL(function, ...) \
  ::opforge::internal::driver().check(CUDA_FUNCTION(function)(__VA_ARGS__), #function)

#define CUDA_FUNCTION(function)                                                                \
  ([] {                                                                                        \
    static const auto pointer =                                                                \
        ::opforge::internal::bare_function<decltype(function)>(OPFORGE_SYMBOL_TEXT(function)); \
    return pointer;                                                                            \
  }())

namespace opforge::internal {

template <typename Function>
Function* bare_function(const char* symbol) {
  driver();
  Function* function = nullptr;
  SharedLibrary("libcuda.so.1").bind(function, symbol);
  return function;
}

/// What cudaSetDevice does.
inline void set_device(int device) {
  CUcontext context = nullptr;
  CUDA_CALL(cuDevicePrimaryCtxRetain, &context, device);
  CUDA_CALL(cuCtxSetCurrent, context);
}

/// A stream on the current device that does not wait for the null stream.
class OwnedStream {
 public:
  OwnedStream() { CUDA_CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING); }
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream() { destroy_(stream_); }

  [[nodiscard]] CUstream get() const { return stream_; }
  void synchronize() const { CUDA_CALL(cuStreamSynchronize, stream_); }

 private:
  decltype(&cuStreamDestroy) destroy_ = CUDA_FUNCTION(cuStreamDestroy);
  CUstream stream_ = nullptr;
};

}  // namespace opforge::internal
