#pragma once

#include <cstdint>
#include <limits>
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

/// Where a query's diagonal lies, from which the causal mask, the window and ALiBi count.
enum class Alignment : std::uint8_t {
  /// Query i is at key i.
  top_left,
  /// The last query is at the last key.
  bottom_right,
};

/// Sequences that lie end to end. The shape has a batch of 1, and the totals for its lengths.
/// Tokens outside every sequence are padding: nothing reads them, and their results are zeros.
struct PackedSequences {
  /// In device memory, `count + 1` each: where each sequence starts, and where the last ends. A
  /// start that is out of order or out of range counts as the nearest that is not.
  const std::int32_t* query_starts = nullptr;
  /// Null with a cache.
  const std::int32_t* key_starts = nullptr;
  /// From 1 to 65,536.
  std::int64_t count = 0;
};

/// Says that k and v are a cache: [count, key heads, keys, size], or with pages [count, key heads,
/// page size, size]. The shape's `keys` is the most that a sequence can hold. The arrays are in
/// device memory, by sequence, and each may be null.
struct CacheIndex {
  /// Of slots, or of pages.
  std::int64_t count = 0;
  /// Where each sequence ends. A length that is out of range counts as the nearest that is not.
  const std::int32_t* lengths = nullptr;
  /// Added to each length: the tokens that `Attention::append` writes.
  std::int64_t appended = 0;
  /// Where each sequence starts, after its padding on the left.
  const std::int32_t* starts = nullptr;
  /// Each sequence's slot. One that does not exist has no keys.
  const std::int32_t* slots = nullptr;
  /// Each sequence's pages, in order. One that does not exist holds zeros.
  const std::int32_t* pages = nullptr;
  std::int64_t pages_stride = 0;
  /// A multiple of 16.
  std::int64_t page_size = 0;
};

/// [batch, heads, queries], with a last stride of 1.
struct QueryValues {
  float* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
};

/// What language models need beyond the options. A backward pass needs those of its forward pass.
struct AttentionFeatures {
  /// Those of k and v. Query head h reads head h / (heads / key_heads).
  std::optional<std::int64_t> key_heads{};
  /// The head size of v and out.
  std::optional<std::int64_t> value_size{};
  Alignment alignment = Alignment::top_left;
  /// A query attends to so many keys before and after its diagonal.
  std::optional<std::int64_t> window_left{};
  std::optional<std::int64_t> window_right{};
  /// Unless 0, a scaled score s becomes softcap * tanh(s / softcap) before anything is added. In a
  /// 16-bit type it is at most 4,096.
  double softcap = 0;
  /// By sequence and head. A score loses the slope times its distance from the diagonal.
  const float* alibi_slopes = nullptr;
  /// From one sequence's slopes to the next's.
  std::int64_t alibi_stride = 0;
  /// By head: one more score in every softmax, with a value of 0.
  const float* sinks = nullptr;
  /// A layout then applies to each sequence. Results past its rows or columns are not written.
  std::optional<PackedSequences> packed{};
  /// There is no backward pass then.
  std::optional<CacheIndex> cache{};

  /// For the forward pass: `AttentionBuffers::scratch` floats.
  float* scratch = nullptr;
  /// Unless null, it gets the natural logarithm of each softmax's sum.
  QueryValues log_sums{};
  /// What that is for a query with no key.
  float empty_log_sum = -std::numeric_limits<float>::infinity();
  /// Into how many parts a few queries' keys are split at most. With 0, it suits the GPU.
  int splits = 0;

  /// For the backward pass. Unless null, the first is read and the second is written.
  QueryValues log_sum_gradients{};
  float* sink_gradients = nullptr;
  /// Without it the backward pass may be faster, and the last bits of q's gradient may vary.
  bool deterministic = true;
};

/// In floats.
struct AttentionBuffers {
  std::size_t saved = 0;
  std::size_t scratch = 0;
  std::size_t workspace = 0;
};

/// A rotary embedding. A new token's position is its place in the cache.
struct Rotary {
  /// [positions, size / 2], contiguous, in the shape's dtype.
  const void* cos = nullptr;
  const void* sin = nullptr;
  std::int64_t positions = 0;
  /// How much of a head is rotated: a multiple of 16.
  std::int64_t size = 0;
  /// Whether element 2i pairs with 2i + 1. Else i pairs with i + size / 2.
  bool interleaved = false;
  /// Whether query i has the position of new key i. Else all have the first's.
  bool queries_advance = true;
  /// It gets the rotated queries, and must not overlap them.
  HeadTensor q{};
};

struct NewTokens {
  /// [batch, key heads, `CacheIndex::appended`, size].
  HeadTensor k{};
  HeadTensor v{};
  std::optional<Rotary> rotary{};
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

  /// With features, the buffers have these sizes, and not the two above.
  static AttentionBuffers buffers(const AttentionShape& shape, const AttentionOptions& options,
                                  const AttentionFeatures& features);
  void forward(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionOptions& options, const AttentionFeatures& features) const;
  void backward(const AttentionShape& shape, const AttentionTensors& tensors,
                const AttentionGradients& gradients, const AttentionOptions& options,
                const AttentionFeatures& features) const;
  /// Writes tokens into the cache `tensors.k` and `tensors.v` at its lengths, which stay as they
  /// are. A token for which there is no room is left out.
  void append(const AttentionShape& shape, const AttentionTensors& tensors, const NewTokens& tokens,
              const AttentionOptions& options, const AttentionFeatures& features) const;

 private:
  std::shared_ptr<const internal::AttentionLauncher> launcher_;
  /// Unused. Programs that are already compiled expect an object of this size.
  std::shared_ptr<const void> reserved_;
};

}  // namespace opforge
