#include "ops/attention/validation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/block_layout.hpp"
#include "ops/host/checks.hpp"
#include "ops/host/dtypes.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("sparse_attn");
constexpr std::int64_t alignment = 16;

/// Listing the jobs of packed sequences takes time by the square of their count.
constexpr std::int64_t most_sequences = 65536;
constexpr std::int64_t widest_head = 16384;

class CallChecker {
 public:
  explicit CallChecker(const AttentionProblem& problem)
      : problem_(problem), shape_(problem.shape()), placement_(problem.options().device) {}

  void memory(const char* name, const void* pointer, std::size_t multiple, bool required = false) {
    checks.memory(placement_, {name}, pointer, multiple, required);
  }

  void like_queries(const char* name, const HeadTensor& given) {
    tensor(name, given, shape_.batch, shape_.heads, shape_.queries);
  }
  void like_keys(const char* name, const HeadTensor& given) {
    const std::optional<CacheIndex>& cache = problem_.features().cache;
    tensor(name, given, cache ? cache->count : shape_.batch, problem_.key_heads(),
           cache && problem_.is_paged() ? cache->page_size : shape_.keys);
  }
  void tensor(const char* name, const HeadTensor& tensor, std::int64_t batch, std::int64_t heads,
              std::int64_t length) {
    const bool has_any = batch > 0 && heads > 0 && length > 0;
    memory(name, tensor.data, alignment, has_any);
    const auto size = static_cast<std::int64_t>(element_size(shape_.dtype));
    const auto suits = [&](std::int64_t extent, std::int64_t stride) {
      constexpr std::int64_t longest_stride = std::int64_t{1} << 37;
      return extent <= 1 ||
             (stride > 0 && stride < longest_stride && stride * size % alignment == 0);
    };
    if (has_any && !(suits(batch, tensor.batch_stride) && suits(heads, tensor.head_stride) &&
                     suits(length, tensor.token_stride))) {
      checks.refuse(
          "{} has the strides [{}, {}, {}], and each must be a positive multiple of {} elements",
          name, tensor.batch_stride, tensor.head_stride, tensor.token_stride, alignment / size);
    }
  }

  void indices() {
    const AttentionFeatures& features = problem_.features();
    if (features.packed) {
      memory("the queries' starts", features.packed->query_starts, sizeof(int), true);
      memory("the keys' starts", features.packed->key_starts, sizeof(int), !features.cache);
    }
    if (features.cache) {
      memory("the cache's lengths", features.cache->lengths, sizeof(int));
      memory("the cache's starts", features.cache->starts, sizeof(int));
      memory("the cache's slots", features.cache->slots, sizeof(int));
      memory("the cache's pages", features.cache->pages, sizeof(int));
    }
  }

  [[nodiscard]] int device() const { return placement_.device(problem_.options().stream); }

 private:
  const AttentionProblem& problem_;
  const AttentionShape& shape_;
  Placement placement_;
};

void check_shape(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape();
  const auto refuse = [&](std::string_view rule) {
    checks.refuse("q is [{}, {}, {}, {}] and k is [{}, {}, {}, {}], but {}", shape.batch,
                  shape.heads, shape.queries, shape.head_size, shape.batch, problem.key_heads(),
                  shape.keys, shape.head_size, rule);
  };
  const auto is_head_size = [](std::int64_t size) {
    return size >= 8 && size <= widest_head && size % 8 == 0;
  };
  checks.dtype({"the dtype"}, shape.dtype);
  if (!is_head_size(shape.head_size)) {
    refuse(formatted("the head size must be from 8 to {}, in steps of 8", widest_head));
  }
  if (!is_head_size(problem.value_size())) {
    checks.refuse("v's head size is {}, and must be from 8 to {}, in steps of 8",
                  problem.value_size(), widest_head);
  }
  const std::int64_t longest = std::max(shape.queries, shape.keys);
  if (std::min({shape.batch, shape.heads, shape.queries, shape.keys}) < 0 ||
      longest > longest_sequence) {
    refuse(formatted("no size may be negative, and no length over {}", longest_sequence));
  }
  if (const std::int64_t heads = problem.key_heads();
      heads != shape.heads && (heads < 1 || heads > shape.heads || shape.heads % heads != 0)) {
    refuse("q's heads must be a multiple of k's");
  }
  // Every job of every pass then has an index of 31 bits.
  if (static_cast<double>(shape.batch) * static_cast<double>(shape.heads) *
          static_cast<double>(longest + attention::job_rows) >
      0x1p36) {
    refuse("batch * heads * length must stay under 2^36");
  }
}

void check_packing(const AttentionProblem& problem, const PackedSequences& packed) {
  const AttentionOptions& options = problem.options();
  if (problem.shape().batch != 1) {
    checks.refuse("the batch is {}, and must be 1 when sequences are packed",
                  problem.shape().batch);
  }
  if (packed.count < 1 || packed.count > most_sequences) {
    checks.refuse("{} sequences are packed, and there must be from 1 to {}", packed.count,
                  most_sequences);
  }
  if (options.key_bias != nullptr || options.mask.data != nullptr || options.bias.data != nullptr) {
    checks.refuse("packed sequences take no key padding mask, mask or bias");
  }
  if (problem.features().cache && packed.key_starts != nullptr) {
    checks.refuse("with a cache only the queries are packed, so the keys have no starts");
  }
  if (problem.shape().heads * std::max(problem.job_count(false), problem.job_count(true)) >
      1 << 29) {
    checks.refuse("heads * sequences * the layout's length must stay under 2^36");
  }
}

void check_cache(const AttentionProblem& problem, const CacheIndex& cache) {
  const AttentionOptions& options = problem.options();
  const std::int64_t keys = problem.shape().keys;
  if (cache.count < 1 || cache.count > std::numeric_limits<int>::max()) {
    checks.refuse("the cache has {} slots or pages, and must have from 1 to 2^31 - 1", cache.count);
  }
  if (cache.appended < 0 || cache.appended > keys) {
    checks.refuse("{} tokens are appended, and the cache has room for {}", cache.appended, keys);
  }
  if (cache.pages == nullptr) {
    if (cache.slots == nullptr && cache.count < problem.sequences()) {
      checks.refuse("the cache has {} slots for {} sequences", cache.count, problem.sequences());
    }
    return;
  }
  if (cache.page_size < 1 || cache.page_size > longest_sequence ||
      cache.page_size % attention::strip_size != 0) {
    checks.refuse("a page has {} tokens, and must have a multiple of {}", cache.page_size,
                  attention::strip_size);
  }
  if (cache.pages_stride < pieces(keys, cache.page_size)) {
    checks.refuse("a sequence has {} pages of {} tokens, too few for {} keys", cache.pages_stride,
                  cache.page_size, keys);
  }
  if (cache.slots != nullptr || cache.starts != nullptr || options.key_bias != nullptr ||
      options.mask.data != nullptr || options.bias.data != nullptr) {
    checks.refuse("a cache with pages takes no slots, starts, key padding mask, mask or bias");
  }
}

void check_settings(const AttentionProblem& problem) {
  const AttentionOptions& options = problem.options();
  const AttentionFeatures& features = problem.features();
  if (const double scale = options.scale.value_or(1);
      std::isnan(scale) || scale < 0x1p-60 || scale > 0x1p60) {
    checks.refuse("scale is {}, and must be from 2^-60 to 2^60", scale);
  }
  checks.beta("dropout", options.dropout);
  if (const double cap = features.softcap;
      cap != 0 && (std::isnan(cap) || cap < 0x1p-30 || cap > 0x1p30)) {
    checks.refuse("softcap is {}, and must be from 2^-30 to 2^30, or 0 for none", cap);
  }
  // The kernels' tanh is off by up to 2^-23, which the cap multiplies.
  if (features.softcap > 4096 && problem.shape().dtype != DType::fp32) {
    checks.refuse("softcap is {}, and in a 16-bit type must be at most 4096", features.softcap);
  }
  if (const std::int64_t least =
          std::min(features.window_left.value_or(0), features.window_right.value_or(0));
      least < 0) {
    checks.refuse("a side of the window is {}, and must not be negative", least);
  }
  if (features.splits < 0) {
    checks.refuse("splits is {}, and must not be negative", features.splits);
  }
}

void check_gradients(CallChecker& call, const AttentionProblem& problem,
                     const AttentionGradients& gradients) {
  const AttentionFeatures& features = problem.features();
  if (features.cache) {
    checks.refuse("attention from a cache has no backward pass");
  }
  if (gradients.scores != nullptr && (features.softcap != 0 || features.packed)) {
    checks.refuse("a mask or a bias gets no gradient with a softcap, or with packed sequences");
  }
  call.like_queries("the gradient of out", gradients.out);
  call.like_queries("the gradient of q", gradients.q);
  call.like_keys("the gradient of k", gradients.k);
  call.like_keys("the gradient of v", gradients.v);
  call.memory("workspace", gradients.workspace, alignment,
              problem.shape().batch * problem.shape().heads > 0);
  call.memory("the gradient of the scores", gradients.scores, sizeof(float));
  call.memory("log_sum_gradients", features.log_sum_gradients.data, sizeof(float));
  call.memory("sink_gradients", features.sink_gradients, sizeof(float));
}

}  // namespace

void check_sizes(const AttentionProblem& problem) {
  check_shape(problem);
  check_settings(problem);
  const AttentionFeatures& features = problem.features();
  if (features.packed) {
    check_packing(problem, *features.packed);
  }
  if (features.cache) {
    check_cache(problem, *features.cache);
  }
  if (const std::optional<Layout>& layout = problem.options().layout) {
    BlockLayout::of(*layout).check_fits(problem.shape(), features.packed.has_value());
  }
}

int check_call(const AttentionProblem& problem, const AttentionTensors& tensors,
               const AttentionGradients* gradients) {
  check_sizes(problem);
  const AttentionShape& shape = problem.shape();
  const AttentionOptions& options = problem.options();
  const AttentionFeatures& features = problem.features();
  CallChecker call(problem);
  call.like_queries("q", tensors.q);
  call.like_keys("k", tensors.k);
  call.like_keys("v", tensors.v);
  call.like_queries("out", tensors.out);
  call.memory("saved", tensors.saved, alignment, shape.batch * shape.heads > 0);
  call.memory("key_bias", options.key_bias, sizeof(float));
  call.memory("mask", options.mask.data, element_size(shape.dtype));
  call.memory("bias", options.bias.data, element_size(shape.dtype));
  call.memory("device_seed, which dropout needs,", options.device_seed, sizeof(std::uint64_t),
              options.dropout > 0);
  call.memory("alibi_slopes", features.alibi_slopes, sizeof(float));
  call.memory("sinks", features.sinks, sizeof(float), features.sink_gradients != nullptr);
  call.indices();
  if (gradients != nullptr) {
    check_gradients(call, problem, *gradients);
  } else {
    call.memory("log_sums", features.log_sums.data, sizeof(float));
    call.memory("scratch", features.scratch, alignment, problem.scratch().size > 0);
  }
  return call.device();
}

int check_append(const AttentionProblem& problem, const AttentionTensors& tensors,
                 const NewTokens& tokens) {
  check_sizes(problem);
  const AttentionShape& shape = problem.shape();
  const std::optional<CacheIndex>& cache = problem.features().cache;
  if (!cache || cache->lengths == nullptr || problem.features().packed) {
    checks.refuse(
        "to append, there must be a cache with lengths, and sequences must not be packed");
  }
  CallChecker call(problem);
  call.like_keys("the cache's k", tensors.k);
  call.like_keys("the cache's v", tensors.v);
  call.tensor("the new k", tokens.k, shape.batch, problem.key_heads(), cache->appended);
  call.tensor("the new v", tokens.v, shape.batch, problem.key_heads(), cache->appended);
  call.indices();
  if (const std::optional<Rotary>& rotary = tokens.rotary) {
    if (rotary->size < 16 || rotary->size > shape.head_size || rotary->size % 16 != 0) {
      checks.refuse(
          "{} elements of a head of {} are to be rotated, and that must be a multiple of 16 that "
          "fits",
          rotary->size, shape.head_size);
    }
    if (rotary->positions < std::max<std::int64_t>(shape.keys, 1)) {
      checks.refuse("the rotary tables have {} positions, and the cache has room for {}",
                    rotary->positions, shape.keys);
    }
    call.like_queries("q", tensors.q);
    call.like_queries("the rotated q", rotary->q);
    call.memory("cos", rotary->cos, element_size(shape.dtype), true);
    call.memory("sin", rotary->sin, element_size(shape.dtype), true);
  }
  return call.device();
}

}  // namespace opforge::internal
