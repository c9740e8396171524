#include "builder/runtime/conversion.hpp"

#include <bit>
#include <cmath>
#include <random>

#include "ops/host/dtypes.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

using detail::type_of;

Slot value_slot(const char* type) {
  const Scalar scalar = scalar_named(type);
  return {.type = type, .size = size_of(scalar), .scalar = scalar};
}

Slot pointer_slot(const char* element, std::uint32_t size) {
  return {.type = std::string(element) + "*",
          .size = 8,
          .scalar = element_named(element),
          .element_size = size,
          .element_alignment = size,
          .is_pointer = true};
}

/// Nothing if it is refused.
template <typename Result, typename T>
std::optional<Result> converted(const Slot& slot, T value) {
  Result result{};
  const bool suits =
      convert(slot, type_of<T>(), static_cast<const void*>(&value), &result).reason.empty();
  return suits ? std::optional(result) : std::nullopt;
}

template <typename T>
void expect_exact_range(const char* type) {
  const Slot slot = value_slot(type);
  const auto least = static_cast<std::int64_t>(+std::numeric_limits<T>::min());
  const auto most = static_cast<std::uint64_t>(std::numeric_limits<T>::max());
  EXPECT_EQ(converted<T>(slot, least), std::numeric_limits<T>::min()) << type;
  EXPECT_EQ(converted<T>(slot, most), std::numeric_limits<T>::max()) << type;
  if (least != std::numeric_limits<std::int64_t>::min()) {
    EXPECT_EQ(converted<T>(slot, least - 1), std::nullopt) << type;
  }
  if (most != std::numeric_limits<std::uint64_t>::max()) {
    EXPECT_EQ(converted<T>(slot, most + 1), std::nullopt) << type;
  }
  EXPECT_EQ(converted<T>(slot, 1.0), std::nullopt) << type;
}

TEST(Conversion, AnIntegerFitsExactlyItsTypesRange) {
  expect_exact_range<bool>("bool");
  expect_exact_range<std::int8_t>("signed char");
  expect_exact_range<std::uint16_t>("unsigned short");
  expect_exact_range<int>("int");
  expect_exact_range<unsigned>("unsigned int");
  expect_exact_range<std::int64_t>("long long");
  expect_exact_range<std::uint64_t>("unsigned long");
}

TEST(Conversion, HalvesRoundToNearestEven) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200'000; ++trial) {
    // Every other one lies on a tie of one format or the other.
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random()) &
                                            (trial % 2 == 0 ? ~0U : ~0xfffU));
    for (const auto& [type, dtype] :
         {std::pair{"__half", DType::fp16}, {"__nv_bfloat16", DType::bf16}}) {
      const auto bytes = encode_elements(std::array<double, 1>{value}, dtype);
      const bool overflows = std::isinf(decode_elements(bytes, dtype)[0]) && !std::isinf(value);
      using Bits = std::array<std::byte, 2>;
      ASSERT_TRUE(std::isnan(value) ||
                  converted<Bits>(value_slot(type), value) ==
                      (overflows ? std::nullopt : std::optional(Bits{bytes[0], bytes[1]})))
          << type << ' ' << value;
    }
  }
}

TEST(Conversion, AFloatTakesNumbersThatDoNotOverflowIt) {
  EXPECT_EQ(converted<float>(value_slot("float"), 3), 3.0F);
  EXPECT_EQ(converted<float>(value_slot("float"), -HUGE_VAL), -HUGE_VALF);
  EXPECT_EQ(converted<float>(value_slot("float"), 1e39), std::nullopt);
  EXPECT_EQ(converted<double>(value_slot("double"), 0.5F), 0.5);
}

template <typename T>
bool takes(const Slot& slot, std::uintptr_t address = 64) {
  return converted<std::uintptr_t>(slot, std::bit_cast<T*>(address)) == address;
}

TEST(Conversion, APointerTakesOnlyItsOwnElements) {
  struct Pair {
    float x, y;
  };
  const Slot floats = pointer_slot("float", 4);
  EXPECT_TRUE(takes<float>(floats) && takes<void>(floats));
  EXPECT_FALSE(takes<int>(floats) || takes<double>(floats) || takes<Pair>(floats));
  EXPECT_FALSE(takes<const float>(floats));
  EXPECT_TRUE(takes<__half>(pointer_slot("__half", 2)) &&
              takes<std::uint16_t>(pointer_slot("__half", 2)));
  EXPECT_FALSE(takes<__nv_bfloat16>(pointer_slot("__half", 2)));
  EXPECT_TRUE(takes<int>(pointer_slot("unsigned int", 4)));
  EXPECT_FALSE(takes<std::int64_t>(pointer_slot("int", 4)));
  EXPECT_TRUE(takes<float>(pointer_slot("float2", 8)) && takes<Pair>(pointer_slot("float2", 8)));
  EXPECT_FALSE(takes<float>(pointer_slot("float4", 16), 68));
  EXPECT_FALSE(takes<Pair>(pointer_slot("Particle", 16)));
  EXPECT_EQ(converted<std::uintptr_t>(floats, nullptr), 0U);
  EXPECT_EQ(converted<std::uintptr_t>(floats, std::size_t{64}), std::nullopt);
}

}  // namespace
}  // namespace opforge::internal
