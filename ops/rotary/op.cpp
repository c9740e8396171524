#include "ops/folder.hpp"
#include "ops/rotary/launcher.hpp"

namespace opforge::internal {
namespace {

/// Without `k`, its result is empty.
struct Rotate {
  In<"q: T[batch length heads size] rows"> q;
  In<"k?: T[...] rows"> k;
  In<"cos: float[tables length columns] unaligned"> cos;
  In<"sin: float[tables length columns] unaligned"> sin;
  Integer<"rotary_dim?", 2> rotated;
  Flag<"interleaved"> interleaved;
  Flag<"is_backward"> is_backward;
  Out<"rotated_q: T[batch length heads size]"> rotated_q;
  Out<"rotated_k: T[...]"> rotated_k;

  static RotaryHeads heads_of(const TensorMember& input, const TensorMember& output) {
    const auto tensor = [](const TensorMember& each) {
      return HeadTensor{each.data(), each.stride(0), each.stride(2), each.stride(1)};
    };
    return input.given() ? RotaryHeads{tensor(input), tensor(output), input.size(2).value()}
                         : RotaryHeads{};
  }

  void run(Call& call) const {
    if (k.given()) {
      if (k.sizes().size() != 4) {
        Call::refuse("k is {}, and must have 4 axes", text_of(k.sizes()));
      }
      Call::require_shape(k, {q.size(0), q.size(1), k.size(2), q.size(3)});
    }
    if (cos.size(0) != 1 && cos.size(0) != q.size(0)) {
      Call::refuse("cos has tables for {} sequences, and q has {}", cos.size(0).text(),
                   q.size(0).text());
    }
    if (cos.dtype() != sin.dtype() || (cos.dtype() != q.dtype() && cos.dtype() != DType::fp32)) {
      call.refuse_type("cos and sin must both be float32, or both have q's dtype");
    }
    call.allocate(rotated_k, {q.size(0), q.size(1), k.given() ? k.size(2) : 0, q.size(3)});
    call.launch<RotaryLauncher>([&](const RotaryLauncher& launcher) {
      const std::int64_t length = q.size(1).value();
      const std::int64_t columns = cos.size(2).value();
      launcher.rotate({.batch = q.size(0).value(),
                       .length = length,
                       .head_size = q.size(3).value(),
                       .rotated = rotated.optional().value_or(columns),
                       .interleaved = interleaved,
                       .dtype = q.dtype(),
                       .stream = call.stream(),
                       .device = call.device()},
                      {.cos = cos.data(),
                       .sin = sin.data(),
                       .columns = columns,
                       .batch_stride = cos.size(0) == 1 ? 0 : length * columns,
                       .fp32 = cos.dtype() == DType::fp32},
                      heads_of(q, rotated_q), heads_of(k, rotated_k), is_backward);
    });
  }
};

}  // namespace

OpFolder rotary_folder() {
  return {
      .ops = {{.name = "rotary", .build_variable = "DS_BUILD_ROTARY", .self_check = check_rotary}},
      .functions = {{"rotate", declare<Rotate>}}};
}

}  // namespace opforge::internal
