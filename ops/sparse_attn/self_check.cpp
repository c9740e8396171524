#include "ops/host/self_check.hpp"

#include <cmath>

#include "ops/sparse_attn/block_layout.hpp"
#include "ops/sparse_attn/launcher.hpp"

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

using Values = std::vector<double>;

/// Attention and its gradients in float64. Each result comes with the sum of the magnitudes of its
/// terms, which bounds what the rounding of those terms can do to it.
struct Reference {
  std::array<Values, 4> results{Values(count), Values(count), Values(count), Values(count)};
  std::array<Values, 4> magnitudes = results;

  Reference(const SampleArray& q, const SampleArray& k, const SampleArray& v,
            const SampleArray& gradient) {
    const double scale = 1 / std::sqrt(head_size);
    for (int query = 0; query < length; ++query) {
      Values weights(length);
      Values slopes(length);
      double sum = 0;
      for (int key = 0; key < length; ++key) {
        weights[key] = is_kept(query / block_size, key / block_size)
                           ? std::exp(scale * dot(q, query, k, key))
                           : 0;
        slopes[key] = dot(gradient, query, v, key);
        sum += weights[key];
      }
      double mean = 0;
      double spread = 0;
      for (int key = 0; key < length && sum > 0; ++key) {
        weights[key] /= sum;
        mean += weights[key] * slopes[key];
        spread += weights[key] * std::abs(slopes[key]);
      }
      for (int key = 0; key < length; ++key) {
        const double slope = scale * weights[key] * (slopes[key] - mean);
        const double bound = scale * weights[key] * (std::abs(slopes[key]) + spread);
        add(0, query, weights[key], weights[key], v, key);
        add(1, query, slope, bound, k, key);
        add(2, key, slope, bound, q, query);
        add(3, key, weights[key], weights[key], gradient, query);
      }
    }
  }

  static double dot(const SampleArray& left, int row, const SampleArray& right, int other) {
    double sum = 0;
    for (int at = 0; at < head_size; ++at) {
      sum += left[row * head_size + at] * right[other * head_size + at];
    }
    return sum;
  }

  void add(int result, int row, double factor, double bound, const SampleArray& source,
           int source_row) {
    for (int at = 0; at < head_size; ++at) {
      results[result][row * head_size + at] += factor * source[source_row * head_size + at];
      magnitudes[result][row * head_size + at] +=
          bound * std::abs(source[source_row * head_size + at]);
    }
  }
};

void check_dtype(const AttentionLauncher& launcher, const Layout& layout, DType dtype, int device) {
  std::vector<SampleArray> arrays;
  arrays.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) {
    arrays.emplace_back(dtype, device, seed);
  }
  const auto tensor = [&](int index) { return HeadTensor{arrays[index].data(), 0, 0, head_size}; };
  const AttentionShape shape{
      .queries = length, .keys = length, .head_size = head_size, .dtype = dtype};
  const std::size_t floats = AttentionLauncher::saved_floats(shape);
  const DeviceMemory scratch(3 * floats * sizeof(float), device);
  auto* saved = reinterpret_cast<float*>(scratch.data());
  const AttentionTensors tensors{tensor(0), tensor(1), tensor(2), tensor(4), saved};
  const AttentionOptions options{.layout = layout, .device = device};
  launcher.forward(shape, tensors, options);
  launcher.backward(shape, tensors, {tensor(3), tensor(5), tensor(6), tensor(7), saved + floats},
                    options);

  const Reference reference(arrays[0], arrays[1], arrays[2], arrays[3]);
  // A term is rounded to the dtype as a weight, and for the gradients within `out` too. In fp32 the
  // roundings are many, but those of a sum grow with the root of its length.
  const double error = spacing_at(1, dtype) + 32 * fp32_unit;
  constexpr std::array names = {"out", "the gradient of q", "the gradient of k",
                                "the gradient of v"};
  for (std::size_t result = 0; result < names.size(); ++result) {
    const Values actual = arrays[4 + result].read();
    for (std::size_t index = 0; index < count; ++index) {
      Expected::stored(reference.results[result][index],
                       error * reference.magnitudes[result][index], dtype)
          .require(actual[index], formatted("{} in {}", names[result], info_of(dtype).name), index);
    }
  }
}

}  // namespace

void check_sparse_attn(Session& session, int device) {
  const AttentionLauncher launcher(*session.module(session.catalog().open("sparse_attn")));
  std::vector<std::uint8_t> kept(blocks * blocks);
  for (int index = 0; index < blocks * blocks; ++index) {
    kept[index] = is_kept(index / blocks, index % blocks) ? 1 : 0;
  }
  const Layout layout =
      BlockLayout::wrap(std::make_shared<BlockLayout>(kept, 1, blocks, blocks, block_size));
  for (const DTypeInfo& info : all_dtypes) {
    check_dtype(launcher, layout, info.dtype, device);
  }
}

}  // namespace opforge::internal
