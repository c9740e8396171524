#include "ops/host/dtypes.hpp"

#include <opforge/opforge.hpp>

#include <array>
#include <cmath>

#include "support/format.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

static_assert(static_cast<int>(DType::fp32) == 0 && static_cast<int>(DType::fp16) == 1 &&
                  static_cast<int>(DType::bf16) == 2,
              "compiled programs hold these values");

/// The value that the next enumerator will have.
constexpr auto next_dtype = static_cast<DType>(all_dtypes.size());

// The rows that these types would have. Their values are those of the Open Compute Project's
// formats.
constexpr DTypeInfo e5m2{next_dtype, "fp8_e5m2", 8, 2, 5};
constexpr DTypeInfo e4m3{next_dtype, "fp8_e4m3", 8, 3, 4, DTypeInfo::Specials::nan_only};
constexpr DTypeInfo e2m1{next_dtype, "fp4_e2m1", 4, 1, 2, DTypeInfo::Specials::none};

double rounded(double value, const auto& type) {
  return decode_elements(encode_elements(std::array{value}, type), type)[0];
}

TEST(HostDTypes, RoundToNearestEven) {
  EXPECT_EQ(rounded(2049, DType::fp16), 2048);
  EXPECT_EQ(rounded(2051, DType::fp16), 2052);
  EXPECT_EQ(rounded(65519, DType::fp16), 65504);
  EXPECT_EQ(rounded(-65520, DType::fp16), -HUGE_VAL);
  EXPECT_EQ(rounded(0x1p-25, DType::fp16), 0);
  EXPECT_EQ(rounded(0x1.8p-24, DType::fp16), 0x1p-23);
  EXPECT_EQ(rounded(257, DType::bf16), 256);
  EXPECT_EQ(rounded(259, DType::bf16), 260);
  EXPECT_TRUE(std::isnan(rounded(std::nan(""), DType::bf16)));
  for (const double value : {0.1, -3e38, 1e-40, 0.0, 1 + 0x1p-24}) {
    EXPECT_EQ(rounded(value, DType::fp32), static_cast<float>(value));
  }
}

TEST(HostDTypes, EveryBitPatternSurvivesARoundTrip) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    for (unsigned bits = 0; bits < 65536; ++bits) {
      const std::vector bytes = {static_cast<std::byte>(bits), static_cast<std::byte>(bits >> 8)};
      const auto values = decode_elements(bytes, dtype);
      ASSERT_TRUE(std::isnan(values[0]) || encode_elements(values, dtype) == bytes) << bits;
    }
  }
}

TEST(HostDTypes, ARowDescribesAnFp8Type) {
  EXPECT_EQ(rounded(57344, e5m2), 57344);
  EXPECT_EQ(rounded(61440, e5m2), HUGE_VAL);
  EXPECT_EQ(rounded(0x1p-16, e5m2), 0x1p-16);
  EXPECT_EQ(rounded(430, e4m3), 416);
  EXPECT_EQ(rounded(-HUGE_VAL, e4m3), -448);
  EXPECT_EQ(rounded(500, e4m3), 448);
  EXPECT_EQ(rounded(0x1p-9, e4m3), 0x1p-9);
  EXPECT_EQ(rounded(0x1p-10, e4m3), 0);
  EXPECT_THAT(encode_elements(std::array{1.0, std::nan("")}, e4m3),
              ElementsAre(std::byte{0x38}, std::byte{0x7f}));
  EXPECT_TRUE(std::isnan(rounded(std::nan(""), e4m3)));
}

TEST(HostDTypes, ARowDescribesAFourBitType) {
  const std::array values = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.5};
  const auto bytes = encode_elements(values, e2m1);
  EXPECT_THAT(bytes, ElementsAre(std::byte{0x10}, std::byte{0x32}, std::byte{0x54}, std::byte{0x76},
                                 std::byte{0x09}));
  EXPECT_THAT(decode_elements(bytes, e2m1), ElementsAre(0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, 0));
  EXPECT_EQ(rounded(5, e2m1), 4);
  EXPECT_EQ(rounded(100, e2m1), 6);
}

TEST(HostDTypes, EveryEntryPointRefusesALaterTypeByName) {
  const auto later = static_cast<DType>(compute_dtypes.size());
  const auto expect_refusal = [&](const char* subject, const auto& call) {
    EXPECT_THAT(
        message_of(ErrorCode::invalid_argument, call),
        HasSubstr(formatted("{} is not fp32, fp16 or bf16: it is {}", subject, dtype_text(later))));
  };
  EXPECT_EQ(dtype_text(DType::bf16), "bf16");
  EXPECT_EQ(dtype_text(static_cast<DType>(200)), "DType(200)");

  const std::array adam = {AdamTensor{.dtype = later}};
  expect_refusal("tensors[0].dtype", [&] { FusedAdam().step(adam, {}); });
  expect_refusal("tensors[0].dtype", [&] { cpu_adam_step(adam, {}); });
  expect_refusal("tensors[0].dtype", [&] { cpu_adam_rollback(adam, {}); });
  expect_refusal("tensors[0].dtype",
                 [&] { cpu_adagrad_step(std::array{AdagradTensor{.dtype = later}}, {}); });
  expect_refusal("tensors[0].dtype",
                 [&] { FusedLamb().step(std::array{LambTensor{.dtype = later}}, {}); });
  expect_refusal("tensors[0].grad_dtype",
                 [&] { FusedLamb().step(std::array{LambTensor{.grad_dtype = later}}, {}); });
  float workspace = 0;
  expect_refusal("tensors[0].dtype", [&] {
    GradientClipper().measure(std::array{Gradient{.dtype = later}},
                              {.max_norm = 1, .workspace = &workspace});
  });

  const AttentionShape heads{.head_size = 64, .dtype = later};
  expect_refusal("the dtype", [&] { std::ignore = Attention::saved_floats(heads); });
  expect_refusal("the dtype", [&] { std::ignore = Attention::workspace_floats(heads); });
  expect_refusal("the dtype", [&] { Attention().forward(heads, {}, {}); });
  expect_refusal("the dtype", [&] { Attention().backward(heads, {}, {}, {}); });

  const LayerShape layer{.dtype = later};
  expect_refusal("the dtype", [&] { std::ignore = TransformerLayer::saved_bytes(layer); });
  expect_refusal("the dtype",
                 [&] { std::ignore = TransformerLayer::backward_workspace_bytes(layer, false); });
  expect_refusal("the dtype", [&] { TransformerLayer().forward(layer, {}, nullptr, {}); });
  expect_refusal("the dtype", [&] { TransformerLayer().backward(layer, {}, {}, {}); });
}

}  // namespace
}  // namespace opforge::internal
