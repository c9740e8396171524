#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Nothing in this folder is part of the API: it may change in any release.

// CUDA's 16-bit types, so that a launch knows them with no CUDA header here.
struct __half;         // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)

namespace opforge::detail {

enum class Scalar : std::uint8_t {
  any,     ///< `void`.
  record,  ///< A struct, or whatever else is not listed.
  boolean,
  character,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  c128,
  e4m3,
  e5m2,
};

struct ArgumentType {
  /// Of the argument itself.
  std::uint32_t size = 0;
  /// The rest is of the argument or, if it is a pointer, of what it points to.
  Scalar scalar = Scalar::any;
  std::uint32_t element_size = 0;
  bool is_pointer = false;
  bool is_const = false;
  /// It has the type of a `CUdeviceptr`.
  bool may_be_address = false;

  bool operator==(const ArgumentType&) const = default;
};

struct Arguments {
  const void* const* values;
  /// Null if the values have been converted to the parameters' types, and checked.
  const ArgumentType* types;
  std::size_t count;
};

template <typename T>
constexpr Scalar scalar_of() {
  if constexpr (std::is_enum_v<T> && !std::is_same_v<T, std::byte>) {
    return scalar_of<std::underlying_type_t<T>>();
  } else if constexpr (std::is_void_v<T> || std::is_same_v<T, std::byte>) {
    return Scalar::any;
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, char>) {
    return std::is_same_v<T, bool> ? Scalar::boolean : Scalar::character;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return std::is_same_v<T, float> ? Scalar::f32 : Scalar::f64;
  } else if constexpr (std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>) {
    return std::is_same_v<T, __half> ? Scalar::f16 : Scalar::bf16;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr auto first = static_cast<int>(std::is_signed_v<T> ? Scalar::i8 : Scalar::u8);
    return sizeof(T) > 8 ? Scalar::record : static_cast<Scalar>(first + __builtin_ctz(sizeof(T)));
  } else {
    return Scalar::record;
  }
}

// NOLINTBEGIN(bugprone-sizeof-expression): a pointer's own size is meant.
template <typename T>
constexpr ArgumentType type_of() {
  constexpr bool is_pointer = std::is_pointer_v<T> || std::is_null_pointer_v<T>;
  using Pointee = std::conditional_t<std::is_null_pointer_v<T>, void, std::remove_pointer_t<T>>;
  using Element = std::remove_all_extents_t<Pointee>;
  ArgumentType type{.size = sizeof(T),
                    .scalar = scalar_of<std::remove_cv_t<Element>>(),
                    .is_pointer = is_pointer,
                    .is_const = std::is_const_v<Element>,
                    .may_be_address = std::is_same_v<T, unsigned long long>};
  if constexpr (requires { sizeof(Element); }) {
    type.element_size = sizeof(Element);
  }
  return type;
}
// NOLINTEND(bugprone-sizeof-expression)

/// Calls `consume` with a view of the arguments that lasts for that call.
template <typename Consume, typename... Args>
void with_arguments(const Consume& consume, const Args&... arguments) {
  static_assert(((std::is_trivially_copy_constructible_v<Args> ||
                  (std::is_standard_layout_v<Args> && std::is_trivially_destructible_v<Args>)) &&
                 ...),
                "a kernel's arguments are copied byte for byte; pass a container's device pointer");
  static_assert(!(std::is_array_v<Args> || ...), "pass a device pointer, not an array");
  // Each has a spare element, since an array cannot be empty.
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  static constexpr ArgumentType types[] = {type_of<std::remove_cv_t<Args>>()..., {}};
  const void* const values[] = {static_cast<const void*>(&arguments)..., nullptr};
  // NOLINTEND(modernize-avoid-c-arrays)
  consume(Arguments{values, types, sizeof...(Args)});
}

}  // namespace opforge::detail
