#pragma once

#include <array>
#include <cmath>
#include <random>

#include "ops/host/dtypes.hpp"
#include "ops/optimizer/adam_reference.hpp"
#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {

struct Shape {
  std::int64_t count = 0;
  DType dtype = DType::fp32;
  /// How many elements each of the four arrays starts past a cache line.
  std::array<int, 4> shifts{};
};

/// Random tensors in one device buffer, with poison between their arrays.
class AdamArena {
 public:
  explicit AdamArena(const std::vector<Shape>& shapes, unsigned seed = 1) : generator_(seed) {
    for (const Shape& shape : shapes) {
      auto& offsets = offsets_.emplace_back();
      for (std::size_t which = 0; which < 4; ++which) {
        offsets[which] =
            (before_.size() + 255) / 128 * 128 + shape.shifts[which] * element_size(shape.dtype);
        const auto bytes = encode_elements(random_values(shape.count, which == 3), shape.dtype);
        before_.resize(offsets[which], poison);
        before_.insert(before_.end(), bytes.begin(), bytes.end());
      }
    }
    before_.resize(before_.size() + 32, poison);
    buffer_ = on_gpu(before_);
    for (std::size_t index = 0; index < shapes.size(); ++index) {
      const auto at = [&](std::size_t which) {
        return buffer_.data<std::byte>() + offsets_[index][which];
      };
      tensors.push_back({at(0), at(1), at(2), at(3), shapes[index].count, shapes[index].dtype, 1});
    }
  }

  /// Checks every element against one float64 step from the state at the last check, and that no
  /// other byte changed. `step_of` gives a tensor's step, or 0 if it must be as it was.
  void expect_updated(const AdamOptions& options,
                      const std::function<std::int64_t(std::size_t)>& step_of,
                      double grad_scale = 1) {
    const auto after = from_gpu<std::byte>(buffer_, before_.size());
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      if (step_of(index) > 0) {
        expect_tensor(after, index, options, step_of(index), grad_scale);
        for (const std::size_t which : {0, 2, 3}) {
          std::ranges::copy(array_in(after, index, which), before_.data() + offsets_[index][which]);
        }
      }
    }
    EXPECT_TRUE(before_ == after) << "something outside the updated arrays changed";
  }

  void expect_updated(const AdamOptions& options) {
    expect_updated(options, [&](std::size_t index) { return tensors[index].step; });
  }

  void expect_unchanged() {
    expect_updated({}, [](std::size_t) { return 0; });
  }

  std::vector<AdamTensor> tensors;  // NOLINT(misc-non-private-member-variables-in-classes)

 private:
  /// A NaN in every dtype, so that reading it spoils a result too.
  static constexpr std::byte poison{0xff};

  /// Spread over three decades, so that small values and their roundings are met.
  std::vector<double> random_values(std::size_t count, bool positive) {
    std::uniform_real_distribution<double> uniform(-1, 1);
    std::vector<double> values(count);
    for (double& value : values) {
      value = uniform(generator_) * std::pow(10, 1.5 * uniform(generator_) - 1);
      value = positive ? 1e-4 + value * value : value;
    }
    return values;
  }

  [[nodiscard]] std::span<const std::byte> array_in(const std::vector<std::byte>& bytes,
                                                    std::size_t index, std::size_t which) const {
    return std::span(bytes).subspan(offsets_[index][which],
                                    tensors[index].count * element_size(tensors[index].dtype));
  }

  void expect_tensor(const std::vector<std::byte>& after, std::size_t index,
                     const AdamOptions& options, std::int64_t step, double grad_scale) const {
    const DType dtype = tensors[index].dtype;
    std::array<std::vector<double>, 4> old_values;
    std::array<std::vector<double>, 4> new_values;
    for (std::size_t which = 0; which < 4; ++which) {
      old_values[which] = decode_elements(array_in(before_, index, which), dtype);
      new_values[which] = decode_elements(array_in(after, index, which), dtype);
    }
    for (std::size_t at = 0; at < old_values[0].size(); ++at) {
      const auto expected = reference_adam(
          {old_values[0][at], old_values[1][at] / grad_scale, old_values[2][at], old_values[3][at]},
          step, options, dtype, dtype);
      for (const auto& [which, wanted] :
           {std::pair(0, expected.param), std::pair(2, expected.exp_avg),
            std::pair(3, expected.exp_avg_sq)}) {
        ASSERT_TRUE(wanted.admits(new_values[which][at]))
            << info_of(dtype).name << " tensor " << index << ", array " << which << ", element "
            << at << ": off by " << new_values[which][at] - wanted.value << " of " << wanted.value
            << ", allowed " << wanted.tolerance;
      }
    }
  }

  std::mt19937 generator_;
  std::vector<std::array<std::size_t, 4>> offsets_;
  std::vector<std::byte> before_;
  DeviceBuffer buffer_{0};
};

}  // namespace opforge::internal
