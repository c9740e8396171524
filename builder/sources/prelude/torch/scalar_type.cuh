#pragma once

// at::ScalarType, its constants, and the maps between it and C++ types.

#include "prelude/c_types.cuh"
#include "prelude/torch/declared.cuh"
#include "prelude/type_traits.cuh"

namespace c10 {

// `Undefined` and `NumOptions` are left out, since their values change with the release.
// clang-format off
enum class ScalarType : int8_t {  // NOLINT(readability-enum-initial-value)
  Byte, Char, Short, Int, Long, Half, Float, Double, ComplexHalf, ComplexFloat, ComplexDouble, Bool,
  QInt8, QUInt8, QInt32, BFloat16, QUInt4x2, QUInt2x4, Bits1x8, Bits2x4, Bits4x2, Bits8, Bits16,
  Float8_e5m2, Float8_e4m3fn, Float8_e5m2fnuz, Float8_e4m3fnuz, UInt16, UInt32, UInt64,
  Float8_e8m0fnu = 44, Float4_e2m1fn_x2
};

template <class T> struct CppTypeToScalarType;
namespace impl {
template <ScalarType Type> struct ScalarTypeToCPPType;
template <ScalarType Type> using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<Type>::type;
}  // namespace impl

#define OPFORGE_DTYPE(Name, T) \
  constexpr ScalarType k##Name = ScalarType::Name; \
  template <> struct CppTypeToScalarType<T> : std::integral_constant<ScalarType, k##Name> {}; \
  template <> struct impl::ScalarTypeToCPPType<k##Name> : std::type_identity<T> {};
OPFORGE_DTYPE(Byte, uint8_t) OPFORGE_DTYPE(Char, int8_t) OPFORGE_DTYPE(Short, int16_t)
OPFORGE_DTYPE(Int, int) OPFORGE_DTYPE(Long, int64_t) OPFORGE_DTYPE(Bool, bool)
OPFORGE_DTYPE(UInt16, uint16_t) OPFORGE_DTYPE(UInt32, uint32_t) OPFORGE_DTYPE(UInt64, uint64_t)
OPFORGE_DTYPE(Half, Half) OPFORGE_DTYPE(BFloat16, BFloat16) OPFORGE_DTYPE(Float, float)
OPFORGE_DTYPE(Double, double) OPFORGE_DTYPE(ComplexHalf, complex<Half>)
OPFORGE_DTYPE(ComplexFloat, complex<float>) OPFORGE_DTYPE(ComplexDouble, complex<double>)
OPFORGE_DTYPE(Float8_e5m2, Float8_e5m2) OPFORGE_DTYPE(Float8_e5m2fnuz, Float8_e5m2fnuz)
OPFORGE_DTYPE(Float8_e4m3fn, Float8_e4m3fn) OPFORGE_DTYPE(Float8_e4m3fnuz, Float8_e4m3fnuz)
#undef OPFORGE_DTYPE

}  // namespace c10

namespace torch {
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
namespace headeronly { using c10::CppTypeToScalarType; using c10::ScalarType; }
// clang-format on
}  // namespace torch
