#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "opforge/builder.hpp"
#include "opforge/dtype.hpp"

namespace opforge {

namespace internal {
class AttentionLauncher;
class BlockLayout;
}  // namespace internal

/// Which blocks of keys each block of queries attends to. Copies share it, and so may threads.
///
/// Its first use on a device, with or without a causal mask, copies a schedule there. It may be
/// used and freed while a CUDA graph is being captured, and a graph that uses it keeps it.
class OPFORGE_API Layout {
 public:
  /// `blocks` is [heads, rows, columns], and not 0 where a block is kept. One head serves for all.
  /// `block_size` is 16, 32, 64 or 128 tokens.
  Layout(std::span<const std::uint8_t> blocks, int heads, int rows, int columns, int block_size);

 private:
  friend class internal::BlockLayout;
  explicit Layout(std::shared_ptr<internal::BlockLayout> layout) : layout_(std::move(layout)) {}

  std::shared_ptr<internal::BlockLayout> layout_;
};

struct AttentionShape {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  /// Up to 16,384, in steps of 8. Past 256 it is many times slower.
  std::int64_t head_size = 0;
  DType dtype = DType::fp16;
};

/// [batch, heads, length, head size], with strides in elements. The last stride is 1. The address
/// and each stride are multiples of 16 bytes.
struct HeadTensor {
  const void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t token_stride = 0;
};

/// [batch, heads, queries, keys] in the shape's dtype, to be added to the scaled scores. A stride
/// of 0 broadcasts. A value below -2^20 counts as minus infinity.
struct ScoreTerm {
  const void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t query_stride = 0;
  std::int64_t key_stride = 0;
};

/// A backward pass needs the same ones as its forward pass.
struct AttentionOptions {
  /// Dense attention if there is none. It must have just enough blocks to cover the lengths.
  std::optional<Layout> layout{};
  /// Above 0. The default is 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Query i attends to keys 0 to i.
  bool causal = false;
  /// [batch, keys], contiguous, to be added to the scores: minus infinity for padding.
  const float* key_bias = nullptr;
  ScoreTerm mask{};
  ScoreTerm bias{};
  /// The share of the weights that is dropped, below 1.
  double dropout = 0;
  /// In device memory. Dropout needs it.
  const std::uint64_t* device_seed = nullptr;
  Stream stream = nullptr;
  int device = infer_device;
};

struct AttentionTensors {
  HeadTensor q{};
  HeadTensor k{};
  HeadTensor v{};
  /// The forward pass writes these two, and the backward pass reads them.
  HeadTensor out{};
  /// `Attention::saved_floats` of them.
  float* saved = nullptr;
};

struct AttentionGradients {
  /// It is read, and the next three are written.
  HeadTensor out{};
  HeadTensor q{};
  HeadTensor k{};
  HeadTensor v{};
  /// `Attention::workspace_floats` of them.
  float* workspace = nullptr;
  /// Unless null: [batch, heads, queries, keys], contiguous and all 0. It gets the gradient of each
  /// score that is attended to, and so of what is added to it.
  float* scores = nullptr;
};

/// softmax(scale * q * transpose(k) + terms) * v, with no matrix of scores in memory. A query with
/// no key gives zeros. Both passes give the same bits on every run. Threads may share it.
///
/// Each call queues its work and returns. If anything is wrong, it throws before it queues any.
class OPFORGE_API Attention {
 public:
  explicit Attention(const Builder& builder = Builder());

  static std::size_t saved_floats(const AttentionShape& shape);
  static std::size_t workspace_floats(const AttentionShape& shape);

  void forward(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionOptions& options = {}) const;
  void backward(const AttentionShape& shape, const AttentionTensors& tensors,
                const AttentionGradients& gradients, const AttentionOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::AttentionLauncher> launcher_;
  /// Unused. Programs that are already compiled expect an object of this size.
  std::shared_ptr<const void> reserved_;
};

}  // namespace opforge
