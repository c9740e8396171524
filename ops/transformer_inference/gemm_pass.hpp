#pragma once

#include "ops/host/gemm.hpp"
#include "ops/transformer_inference/launcher.hpp"
#include "ops/transformer_inference/phases.hpp"

namespace opforge::internal {

/// A generation whose arguments are checked, and whose kernels are loaded.
struct DecoderJob {
  LanguageModel model;
  GenerationSettings settings;
  int device;
  DecoderKernels kernels;
  DecoderMemory memory;
  DecoderProgram program;
};

/// Launches phases one by one, on cuBLASLt and the attention op, for the next `count` tokens of
/// each sequence. A context of the device must be current.
class GemmPass {
 public:
  GemmPass(const DecoderJob& job, std::int64_t count, Stream stream);

  void run(const decoder::Phase& phase) const;
  /// The first half of a phase of attention.
  void fill_cache(const decoder::Phase& phase) const;

 private:
  void launch(const LoadedKernel& kernel, const decoder::Phase& phase, std::int64_t across = 1,
              std::size_t shared_bytes = 0) const;
  void take_rows(const decoder::Phase& phase) const;
  void multiply(const decoder::Phase& phase) const;
  void multiply_by(const decoder::Phase& phase, const decoder::Matrix& matrix, const void* input,
                   std::uint16_t* output, std::int64_t stride) const;
  [[nodiscard]] const void* rows_of(const decoder::Phase& phase, const decoder::Matrix& matrix,
                                    std::int64_t first, std::int64_t count) const;
  void attend(const decoder::Phase& phase) const;

  const DecoderJob& job_;
  std::int64_t count_;
  Stream stream_;
  Gemm gemm_;
};

}  // namespace opforge::internal
