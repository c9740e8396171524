#include "ops/attention/reference.hpp"

#include <cmath>
#include <numeric>

namespace opforge::internal {
namespace {

using Values = std::vector<double>;

/// Each element comes with the sum of the magnitudes of its terms, which bounds what the rounding
/// of those terms can do to it.
class Sums {
 public:
  Sums(int length, int size) : size_(size), values_(length * size), magnitudes_(length * size) {}

  void add(int row, double factor, double bound, const Values& source, int source_row) {
    for (int at = 0; at < size_; ++at) {
      values_[row * size_ + at] += factor * source[source_row * size_ + at];
      magnitudes_[row * size_ + at] += bound * std::abs(source[source_row * size_ + at]);
    }
  }

  [[nodiscard]] std::vector<Expected> expected_in(DType dtype) const {
    // A term is rounded to the dtype as a weight, and for the gradients within `out` too. In fp32
    // the roundings are many, but those of a sum grow with the root of its length.
    const double error = spacing_at(1, dtype) + 32 * fp32_unit;
    std::vector<Expected> expected;
    expected.reserve(values_.size());
    for (std::size_t index = 0; index < values_.size(); ++index) {
      expected.push_back(Expected::stored(values_[index], error * magnitudes_[index], dtype));
    }
    return expected;
  }

 private:
  int size_;
  Values values_;
  Values magnitudes_;
};

}  // namespace

std::array<std::vector<Expected>, 4> reference_attention(
    const std::array<Values, 4>& inputs, int length, int head_size, DType dtype,
    const std::function<bool(int query, int key)>& attends) {
  const auto& [q, k, v, gradient] = inputs;
  const auto dot = [&](const Values& left, int row, const Values& right, int other) {
    const auto first = left.begin() + row * head_size;
    return std::inner_product(first, first + head_size, right.begin() + other * head_size, 0.0);
  };
  const double scale = 1 / std::sqrt(head_size);
  Sums out(length, head_size);
  Sums of_q = out;
  Sums of_k = out;
  Sums of_v = out;
  for (int query = 0; query < length; ++query) {
    Values weights(length);
    Values slopes(length);
    double sum = 0;
    for (int key = 0; key < length; ++key) {
      weights[key] = attends(query, key) ? std::exp(scale * dot(q, query, k, key)) : 0;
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
      out.add(query, weights[key], weights[key], v, key);
      of_q.add(query, slope, bound, k, key);
      of_k.add(key, slope, bound, q, query);
      of_v.add(key, weights[key], weights[key], gradient, query);
    }
  }
  return {out.expected_in(dtype), of_q.expected_in(dtype), of_k.expected_in(dtype),
          of_v.expected_in(dtype)};
}

}  // namespace opforge::internal
