#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/attention/block_layout.hpp"
#include "ops/attention/launcher.hpp"
#include "ops/attention/reference.hpp"
#include "ops/sparse_attn/block_launcher.hpp"

namespace opforge::internal {
namespace {

constexpr int length = 150;
constexpr int head_size = 104;
constexpr int block_size = 16;
constexpr int blocks = (length + block_size - 1) / block_size;
constexpr std::size_t count = length * head_size;
static_assert(count <= SampleArray::size);

/// A band and a global column, with one row of blocks empty.
bool is_kept(int row, int column) {
  return row != 4 && (std::abs(row - column) <= 1 || column == 0);
}

void check_dtype(const AttentionLauncher& launcher, const Layout& layout, DType dtype, int device) {
  std::vector<SampleArray> arrays;
  arrays.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) {
    arrays.emplace_back(dtype, device, seed);
  }
  const auto tensor = [&](int index) { return HeadTensor{arrays[index].data(), 0, 0, head_size}; };
  const AttentionShape shape{
      .queries = length, .keys = length, .head_size = head_size, .dtype = dtype};
  const std::size_t floats = AttentionLauncher::buffers(shape).saved;
  const DeviceMemory scratch(3 * floats * sizeof(float), device);
  auto* saved = reinterpret_cast<float*>(scratch.data());
  const AttentionTensors tensors{tensor(0), tensor(1), tensor(2), tensor(4), saved};
  const AttentionOptions options{.layout = layout, .device = device};
  launcher.forward(shape, tensors, options);
  launcher.backward(shape, tensors, {tensor(3), tensor(5), tensor(6), tensor(7), saved + floats},
                    options);

  const auto expected = reference_attention(
      {arrays[0].read(), arrays[1].read(), arrays[2].read(), arrays[3].read()}, length, head_size,
      dtype, [](int query, int key) { return is_kept(query / block_size, key / block_size); });
  constexpr std::array names = {"out", "the gradient of q", "the gradient of k",
                                "the gradient of v"};
  for (std::size_t result = 0; result < names.size(); ++result) {
    const std::vector<double> actual = arrays[4 + result].read();
    for (std::size_t index = 0; index < count; ++index) {
      expected[result][index].require(
          actual[index], formatted("{} in {}", names[result], info_of(dtype).name), index);
    }
  }
}

}  // namespace

void check_sparse_attn(Session& session, int device) {
  const AttentionLauncher launcher(session);
  std::vector<std::uint8_t> kept(blocks * blocks);
  for (int index = 0; index < blocks * blocks; ++index) {
    kept[index] = is_kept(index / blocks, index % blocks) ? 1 : 0;
  }
  const Layout layout =
      BlockLayout::wrap(std::make_shared<BlockLayout>(kept, 1, blocks, blocks, block_size));
  for (const DTypeInfo& info : compute_dtypes) {
    check_dtype(launcher, layout, info.dtype, device);
  }
}

}  // namespace opforge::internal
