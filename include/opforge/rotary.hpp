#pragma once

#include <cstdint>
#include <memory>

#include "opforge/attention.hpp"

namespace opforge {

namespace internal {
class RotaryLauncher;
}

struct RotarySettings {
  std::int64_t batch = 1;
  std::int64_t length = 0;
  std::int64_t head_size = 0;
  /// How many of a head's first elements are rotated. It is even. The others are copied.
  std::int64_t rotated = head_size;
  /// Whether element 2i pairs with 2i + 1. Otherwise i pairs with i + rotated / 2.
  bool interleaved = false;
  DType dtype = DType::bf16;
  Stream stream = nullptr;
  int device = infer_device;
};

/// The cosines and the sines, each [batch, length, columns]. Strides count elements.
struct RotaryTables {
  const void* cos = nullptr;
  const void* sin = nullptr;
  /// `rotated`, as in Hugging Face's models; or half of that, with one column for each pair.
  std::int64_t columns = 0;
  /// 0 if all sequences have the same positions.
  std::int64_t batch_stride = 0;
  std::int64_t token_stride = columns;
  /// Whether they are fp32, whatever the settings' dtype is.
  bool fp32 = false;
};

/// Queries or keys. The output may be the input itself.
struct RotaryHeads {
  HeadTensor input{};
  HeadTensor output{};
  std::int64_t heads = 0;
};

/// Rotary position embedding. Threads may share it. It is fastest where `rotated` is a multiple of
/// 16, and every address and stride is a multiple of 8 elements.
///
/// Each call queues its work and returns. If an argument is wrong, it throws before it queues any.
class OPFORGE_API RotaryEmbedding {
 public:
  explicit RotaryEmbedding(const Builder& builder = Builder());

  void forward(const RotarySettings& settings, const RotaryTables& tables, const RotaryHeads& q,
               const RotaryHeads& k = {}) const;
  /// Each input is the gradient of a rotated tensor, and its output that of the tensor before.
  void backward(const RotarySettings& settings, const RotaryTables& tables, const RotaryHeads& q,
                const RotaryHeads& k = {}) const;

 private:
  std::shared_ptr<const internal::RotaryLauncher> launcher_;
};

}  // namespace opforge
