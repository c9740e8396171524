#pragma once

#include <cstddef>
#include <cstdint>

#include "opforge/dtype.hpp"
#include "opforge/launch.hpp"

namespace opforge::internal {

/// A linear layer's three products, on cuBLASLt. Sums are in fp32, with no TF32 and no atomics.
/// Matrices are contiguous and aligned to 16 bytes. A context of the device must be current.
class Gemm {
 public:
  static constexpr std::size_t workspace_bytes = std::size_t{4} << 20;

  /// x is [rows, inputs], the weight [outputs, inputs], and y [rows, outputs].
  struct Sizes {
    std::int64_t inputs;
    std::int64_t outputs;
    /// Of the rows of y and of its gradient.
    std::int64_t y_stride = outputs;
  };

  /// Opens cuBLASLt on first use, and throws with the remedy if there is none. The workspace may be
  /// null.
  Gemm(int device, DType dtype, std::int64_t rows, void* workspace, Stream stream);

  /// y = x * transpose(weight) + bias. The bias may be null. A weight that `is_transposed` is
  /// [inputs, outputs].
  void forward(Sizes sizes, void* y, const void* x, const void* weight, const void* bias,
               bool is_transposed = false) const;
  /// As `forward`, with `after` = GELU(y), by tanh. False, with nothing queued, if that would not
  /// pay.
  [[nodiscard]] bool forward_with_gelu(Sizes sizes, void* after, void* y, const void* x,
                                       const void* weight, const void* bias) const;
  /// of_x = or += of_y * weight.
  void of_input(Sizes sizes, void* of_x, const void* of_y, const void* weight,
                bool adds = false) const;
  /// of_weight = or += transpose(of_y) * x.
  void of_weight(Sizes sizes, void* of_weight, const void* of_y, const void* x,
                 bool adds = false) const;
  /// The same with the bias's gradient. False, with nothing queued, if cuBLASLt cannot do that.
  [[nodiscard]] bool of_weight_and_bias(Sizes sizes, void* of_weight, void* of_bias,
                                        const void* of_y, const void* x) const;

 private:
  struct Library;
  struct Product;
  struct Plan;

  static const Library& library_for(int device);
  [[nodiscard]] const Plan& plan_for(const Product& product) const;
  [[nodiscard]] bool try_to_queue(const Product& product) const;
  void queue_whole(const Product& product) const;
  void queue(const Product& product) const;

  const Library& library_;
  DType dtype_;
  std::int64_t rows_;
  void* workspace_;
  Stream stream_;
};

}  // namespace opforge::internal
