#pragma once

#include "builder/runtime/session.hpp"
#include "ops/host/dtypes.hpp"
#include "ops/quantizer/job.hpp"

namespace opforge::internal {

/// Its callers have checked the jobs.
class QuantizerLauncher {
 public:
  explicit QuantizerLauncher(Session& session);

  static std::int64_t workspace_words(const QuantizeJob& job);

  void quantize(const QuantizeJob& job, int device, Stream stream) const;
  void dequantize(const DequantizeJob& job, int device, Stream stream) const;
  /// For an op that loads it together with its own kernels.
  [[nodiscard]] LazyKernel& dequantizer(DType dtype) const {
    return *dequantize_.at(static_cast<std::size_t>(dtype));
  }

 private:
  struct Kernels {
    std::shared_ptr<LazyKernel> quantize;
    std::shared_ptr<LazyKernel> relay;
    std::shared_ptr<LazyKernel> encode_seams;
  };
  [[nodiscard]] const Kernels& kernels_for(const QuantizeJob& job) const;

  std::array<Kernels, compute_dtypes.size()> pack_;
  std::array<Kernels, compute_dtypes.size()> fake_;
  Kernels exchange_;
  std::array<std::shared_ptr<LazyKernel>, compute_dtypes.size()> dequantize_;
};

void check_quantizer(Session& session, int device);

}  // namespace opforge::internal
