#pragma once

#include <stdexcept>
#include <string>

#include "opforge/detail/printable.hpp"
#include "opforge/export.hpp"

namespace opforge {

/// Why a call failed. Later releases may add codes.
enum class ErrorCode {
  invalid_argument,  ///< The caller's input is wrong. Nothing was changed.
  invalid_op,        ///< An op's folder, op.toml or source files cannot be used.
  no_device,         ///< There is no usable driver or GPU.
  no_compiler,       ///< No NVRTC here builds loadable code for the target; or no inspector.
  unsupported,       ///< The op requires a feature that the target lacks, or omits the kernel.
  compile_failed,    ///< NVRTC rejected the source. The message holds its log.
  jit_disabled,      ///< The variant is not prebuilt, and OPFORGE_JIT=0.
  driver,            ///< A call to the CUDA driver failed.
  io,                ///< A file or a child process failed.
  wrong_result,      ///< An op's self-check disagrees with its reference.
  timed_out,         ///< A compile, or listing the GPUs, passed its time limit.
};

/// The one exception type that opforge throws. The message says what failed, why, and what to do.
/// It is safe to print: escape codes from a source or a log are spelled out.
class OPFORGE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message)
      : std::runtime_error(detail::printable(message)), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace opforge
