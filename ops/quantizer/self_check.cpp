#include "ops/host/self_check.hpp"

#include <algorithm>
#include <cmath>

#include "ops/quantizer/launcher.hpp"

namespace opforge::internal {
namespace {

class QuantizerCheck {
 public:
  QuantizerCheck(const QuantizerLauncher& launcher, int device, DType dtype,
                 const Quantization& format)
      : launcher_(launcher),
        device_(device),
        dtype_(dtype),
        format_(format),
        input_(dtype, device, 1),
        codes_(SampleArray::size, device),
        params_(DType::fp32, device, 2),
        workspace_(DType::fp32, device, 3) {}

  /// Packs the input, then packs the codes again as a sum of one part.
  void run() {
    launcher_.quantize({.output_format = format_,
                        .output = codes_.data(),
                        .params = params_.data<float>(),
                        .input = input_.data(),
                        .dtype = dtype_,
                        .workspace = workspace_.data()},
                       device_, nullptr);
    const std::vector<double> original = input_.read();
    require_rounded(unpacked(codes_, params_, dtype_), original, dtype_, "dequantized");

    const DeviceMemory sum(SampleArray::size, device_);
    SampleArray sum_params(DType::fp32, device_, 4);
    launcher_.quantize({.output_format = format_,
                        .output = sum.data(),
                        .params = sum_params.data<float>(),
                        .input = codes_.data(),
                        .parts = 1,
                        .input_params = params_.data<float>(),
                        .input_group_size = format_.group_size,
                        .workspace = workspace_.data()},
                       device_, nullptr);
    require_rounded(unpacked(sum, sum_params, DType::fp32), unpacked(codes_, params_, DType::fp32),
                    DType::fp32, "reduced");

    launcher_.quantize({.output_format = format_,
                        .output = input_.data(),
                        .input = input_.data(),
                        .dtype = dtype_,
                        .workspace = workspace_.data()},
                       device_, nullptr);
    require_rounded(input_.read(), original, dtype_, "fake", /*fake=*/true);
  }

 private:
  std::vector<double> unpacked(const DeviceMemory& codes, SampleArray& params, DType dtype) const {
    SampleArray output(dtype, device_, 5);
    launcher_.dequantize({format_, output.data(), dtype, codes.data(), params.data()}, device_,
                         nullptr);
    return output.read();
  }

  void require_rounded(const std::vector<double>& results, const std::vector<double>& values,
                       DType dtype, const char* what, bool fake = false) const {
    const std::string name = formatted("{} {}-bit {}", info_of(dtype_).name, format_.bits, what);
    const double reach = 1 << (format_.bits - 1);
    const auto size = static_cast<std::size_t>(format_.group_size);
    for (std::size_t start = 0; start < format_.groups * size; start += size) {
      const auto [low, high] = std::ranges::minmax(std::span(values).subspan(start, size));
      const double radius = format_.asymmetric ? (high - low) / 2 : std::max(high, -low);
      const double step = (radius + (fake ? 0.5e-5 : 0)) / reach;
      const bool from_minimum = fake && format_.asymmetric;
      const double middle = format_.asymmetric ? (high + low) / 2 : 0;
      const double origin = from_minimum ? low : middle;
      for (std::size_t index = start; index < start + size; ++index) {
        const auto rounded = [&](double nudge) {
          const double nearest = std::round((values[index] - origin) / step + nudge);
          const double level = from_minimum ? nearest : std::clamp(nearest, -reach, reach - 1);
          return Expected::stored(level * step + origin, 8 * fp32_unit, dtype);
        };
        // Within fp32's error of a tie, either neighbour is right.
        const double doubt = 8 * fp32_unit * reach;
        if (!rounded(-doubt).admits(results[index])) {
          rounded(doubt).require(results[index], name, index);
        }
      }
    }
  }

  const QuantizerLauncher& launcher_;
  int device_;
  DType dtype_;
  Quantization format_;
  SampleArray input_;
  DeviceMemory codes_;
  SampleArray params_;
  SampleArray workspace_;
};

}  // namespace

void check_quantizer(Session& session, int device) {
  const QuantizerLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    // Between them, they run every kernel.
    for (const Quantization& format :
         {Quantization{5, 3000, 8, false}, Quantization{14, 1001, 4, true},
          Quantization{1, 16386, 4, false}}) {
      QuantizerCheck(launcher, device, info.dtype, format).run();
    }
  }
}

}  // namespace opforge::internal
