#include "ops/attention/validation.hpp"

#include <algorithm>
#include <cmath>

#include "ops/attention/block_layout.hpp"
#include "ops/host/checks.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("sparse_attn");
constexpr std::int64_t alignment = 16;

class CallChecker {
 public:
  CallChecker(const AttentionShape& shape, int device) : shape_(shape), placement_(device) {}

  void memory(const char* name, const void* pointer, std::size_t multiple, bool required) {
    checks.memory(placement_, {name}, pointer, multiple, required);
  }

  void tensor(const char* name, const HeadTensor& tensor, std::int64_t length) {
    memory(name, tensor.data, alignment, length > 0);
    const auto size = static_cast<std::int64_t>(element_size(shape_.dtype));
    const auto suits = [&](std::int64_t extent, std::int64_t stride) {
      constexpr std::int64_t longest_stride = std::int64_t{1} << 37;
      return extent <= 1 ||
             (stride > 0 && stride < longest_stride && stride * size % alignment == 0);
    };
    if (length > 0 &&
        !(suits(shape_.batch, tensor.batch_stride) && suits(shape_.heads, tensor.head_stride) &&
          suits(length, tensor.token_stride))) {
      checks.refuse(
          "{} has the strides [{}, {}, {}], and each must be a positive multiple of {} elements",
          name, tensor.batch_stride, tensor.head_stride, tensor.token_stride, alignment / size);
    }
  }

  [[nodiscard]] int device(Stream stream) const { return placement_.device(stream); }

 private:
  const AttentionShape& shape_;
  Placement placement_;
};

}  // namespace

void check_shape(const AttentionShape& shape) {
  const auto& [batch, heads, queries, keys, head_size, dtype] = shape;
  const auto refuse = [&](std::string_view rule) {
    checks.refuse("q is [{}, {}, {}, {}] and k is [{}, {}, {}, {}], but {}", shape.batch,
                  shape.heads, shape.queries, shape.head_size, shape.batch, shape.heads, shape.keys,
                  shape.head_size, rule);
  };
  checks.dtype({"the dtype"}, dtype);
  if (head_size < 8 || head_size > 16384 || head_size % 8 != 0) {
    refuse("the head size must be from 8 to 16384, in steps of 8");
  }
  if (std::min({batch, heads, queries, keys}) < 0 || std::max(queries, keys) > longest_sequence) {
    refuse(formatted("no size may be negative, and no length over {}", longest_sequence));
  }
  // Every job of every pass then has an index of 31 bits.
  if (static_cast<double>(batch) * static_cast<double>(heads) *
          static_cast<double>(std::max(queries, keys) + attention::job_rows) >
      0x1p36) {
    refuse("batch * heads * length must stay under 2^36");
  }
}

int check_call(const AttentionShape& shape, const AttentionTensors& tensors,
               const AttentionGradients* gradients, const AttentionOptions& options) {
  check_shape(shape);
  if (options.layout) {
    BlockLayout::of(*options.layout).check_fits(shape);
  }
  if (const double scale = options.scale.value_or(1);
      std::isnan(scale) || scale < 0x1p-60 || scale > 0x1p60) {
    checks.refuse("scale is {}, and must be from 2^-60 to 2^60", scale);
  }
  checks.beta("dropout", options.dropout);
  const bool any = shape.batch > 0 && shape.heads > 0;
  const std::int64_t queries = any ? shape.queries : 0;
  const std::int64_t keys = any ? shape.keys : 0;
  CallChecker call(shape, options.device);
  call.tensor("q", tensors.q, queries);
  call.tensor("k", tensors.k, keys);
  call.tensor("v", tensors.v, keys);
  call.tensor("out", tensors.out, queries);
  call.memory("saved", tensors.saved, alignment, any);
  call.memory("key_bias", options.key_bias, sizeof(float), false);
  call.memory("mask", options.mask.data, element_size(shape.dtype), false);
  call.memory("bias", options.bias.data, element_size(shape.dtype), false);
  call.memory("device_seed, which dropout needs,", options.device_seed, sizeof(std::uint64_t),
              options.dropout > 0);
  if (gradients != nullptr) {
    call.tensor("the gradient of out", gradients->out, queries);
    call.tensor("the gradient of q", gradients->q, queries);
    call.tensor("the gradient of k", gradients->k, keys);
    call.tensor("the gradient of v", gradients->v, keys);
    call.memory("workspace", gradients->workspace, alignment, any);
    call.memory("the gradient of the scores", gradients->scores, sizeof(float), false);
  }
  return call.device(options.stream);
}

}  // namespace opforge::internal
