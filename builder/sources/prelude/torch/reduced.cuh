#pragma once

// What PyTorch's 16-bit and 8-bit floats share: they are stored as bits, and computed in fp32.

#include "prelude/limits.cuh"
#include "prelude/torch/namespaces.cuh"
#include "prelude/type_traits.cuh"

namespace c10 {

/// `Format` converts between `Bits` and float.
template <class Self, class Bits, class Format>
struct __reduced {
  Bits x;

  struct from_bits_t {};
  __device__ static constexpr from_bits_t from_bits() { return {}; }

  __reduced() = default;
  __device__ constexpr __reduced(Bits bits, from_bits_t /*tag*/) : x(bits) {}
  __device__ __reduced(float value) : x(Format::narrow(value)) {}
  __device__ operator float() const { return Format::widen(x); }

  /// With a float or a double the result has that type; with an integer, this one.
  template <class T>
  using __with =
      std::conditional_t<std::is_floating_point_v<T>, T,
                         std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>, Self>>;
  template <class T>
  using __wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

  __device__ friend Self operator-(Self a) { return -float(a); }

  // Arithmetic rounds an integer to this format first, and a comparison does not. PyTorch declares
  // no comparisons, so these are templates, which give way to any that the source declares.
  // clang-format off
#define OPFORGE_MIXED(sign, Result, Other) \
  template <class T, class = __with<T>> \
  __device__ friend Result operator sign(Self a, T b) { return float(a) sign __wide<T>(Other<T>(b)); } \
  template <class T, class = __with<T>> \
  __device__ friend Result operator sign(T a, Self b) { return __wide<T>(Other<T>(a)) sign float(b); }
#define OPFORGE_ARITHMETIC_OF(sign) \
  OPFORGE_MIXED(sign, __with<T>, __with) \
  __device__ friend Self operator sign(Self a, Self b) { return float(a) sign float(b); } \
  __device__ friend Self& operator sign##=(Self& a, Self b) { return a = a sign b; } \
  __device__ friend float& operator sign##=(float& a, Self b) { return a sign##= float(b); }
#define OPFORGE_COMPARISON_OF(sign) \
  OPFORGE_MIXED(sign, bool, __wide) \
  template <class = void> \
  __device__ friend bool operator sign(Self a, Self b) { return float(a) sign float(b); }
  OPFORGE_ARITHMETIC_OF(+)
  OPFORGE_ARITHMETIC_OF(-)
  OPFORGE_ARITHMETIC_OF(*)
  OPFORGE_ARITHMETIC_OF(/)
  OPFORGE_COMPARISON_OF(==)
  OPFORGE_COMPARISON_OF(!=)
  OPFORGE_COMPARISON_OF(<)
  OPFORGE_COMPARISON_OF(<=)
  OPFORGE_COMPARISON_OF(>)
  OPFORGE_COMPARISON_OF(>=)
#undef OPFORGE_COMPARISON_OF
#undef OPFORGE_ARITHMETIC_OF
#undef OPFORGE_MIXED
  // clang-format on
};

}  // namespace c10
