#include "ops/attention/members.hpp"
#include "ops/folder.hpp"
#include "ops/sparse_attn/block_functions.hpp"
#include "ops/sparse_attn/fused_functions.hpp"

namespace opforge::internal {
namespace {

struct NewLayout {
  In<"blocks: uint8[heads rows columns] host unaligned"> blocks;
  Integer<"block_size", least_int> block_size;
  NewObject<"layout", KeyedLayout> layout;
  NewText<"key"> key;

  void run(Call& /*call*/) const {
    const auto side = [&](std::size_t axis) {
      return static_cast<int>(std::min(blocks.size(axis).value(), largest_int));
    };
    layout.set(keyed_layout(std::span(blocks.data<std::uint8_t>(), blocks.count().value()), side(0),
                            side(1), side(2), static_cast<int>(block_size)));
    key.argument().text = layout->key;
  }
};

/// For a backward pass that is yet to come.
struct HoldLayout {
  Text<"key"> key;
  NewObject<"layout", KeyedLayout> layout;

  void run(Call& /*call*/) const { layout.set(layout_with(key)); }
};

}  // namespace

OpFolder sparse_attn_folder() {
  return {.ops = {{.name = "sparse_attn",
                   .build_variable = "DS_BUILD_SPARSE_ATTN",
                   .self_check = check_sparse_attn,
                   .reserves_name = true}},
          .functions = {{"new_layout", declare<NewLayout>},
                        {"hold_layout", declare<HoldLayout>},
                        {"attention", declare<Attend>},
                        {"attention_with_lse", declare<AttendWithLogSums>},
                        {"append_to_cache", declare<AppendToCache>},
                        {"attention_backward", declare<AttendBackward>},
                        {"sparse_of_product", declare<SparseOfProduct>},
                        {"product_with_sparse", declare<ProductWithSparse>},
                        {"sparse_softmax", declare<SparseSoftmax>},
                        {"sparse_softmax_backward", declare<SparseSoftmaxBackward>}}};
}

}  // namespace opforge::internal
