#pragma once

// fp16 and bf16 arithmetic through fp32, for targets, headers and flags that leave it out.
//
// Everything here is a template. So wherever CUDA's headers or the source have the function
// themselves, theirs wins overload resolution: the compile is its own probe. And everything is
// deprecated, so that NVRTC's warnings list the lines that are emulated.

#include "prelude/half_bits.cuh"

namespace opforge_prelude {

template <class T>
struct Lanes {};
template <>
struct Lanes<__half> : Fp16 {
  using Any = __half;
  using One = __half;
};
template <>
struct Lanes<__nv_bfloat16> : Bf16 {
  using Any = __nv_bfloat16;
  using One = __nv_bfloat16;
};
template <>
struct Lanes<__half2> : Fp16 {
  using Any = __half2;
  using Two = __half2;
  using Lane = __half;
};
template <>
struct Lanes<__nv_bfloat162> : Bf16 {
  using Any = __nv_bfloat162;
  using Two = __nv_bfloat162;
  using Lane = __nv_bfloat16;
};

// `T`, if it has the right number of lanes. As a parameter's type these also take what converts.
template <class T>
using Any = typename Lanes<T>::Any;
template <class T>
using One = typename Lanes<T>::One;
template <class T>
using Two = typename Lanes<T>::Two;

template <class T>
struct Bits {
  unsigned short lanes[sizeof(T) / 2];
};

template <class T>
__device__ float lane(const T& value, unsigned index) {
  return Lanes<T>::widen(same_bits<Bits<T>>(value).lanes[index]);
}

template <class T, class Operation>
__device__ T each_lane(const T& first, const T& second, const T& third, Operation operation) {
  Bits<T> result{};
  for (unsigned index = 0; index < sizeof(T) / 2; ++index) {
    result.lanes[index] =
        Lanes<T>::narrow(operation(lane(first, index), lane(second, index), lane(third, index)));
  }
  return same_bits<T>(result);
}

template <class T, class Test>
__device__ bool every_lane(const T& first, const T& second, Test test) {
  bool holds = true;
  for (unsigned index = 0; index < sizeof(T) / 2; ++index) {
    holds = holds && test(lane(first, index), lane(second, index));
  }
  return holds;
}

template <class T>
__device__ T from_lanes(unsigned short low, unsigned short high) {
  return same_bits<T>(low | static_cast<unsigned>(high) << 16);
}

}  // namespace opforge_prelude

// clang-format off
#define OPFORGE_EMULATED [[deprecated("opforge emulates this")]] __device__ inline
#define OPFORGE_FOR(Width) template <class T, class = opforge_prelude::Width<T>> OPFORGE_EMULATED
#define OPFORGE_LANES(first, second, third, formula) \
  opforge_prelude::each_lane<T>(first, second, third, \
                                [](float a, float b, float c) -> float { return (void)b, (void)c, formula; })
#define OPFORGE_TEST(first, second, formula) \
  opforge_prelude::every_lane<T>(first, second, [](float a, float b) { return formula; })

#define OPFORGE_UNARY(one, two, formula) \
  OPFORGE_FOR(One) T one(T x) { return OPFORGE_LANES(x, x, x, formula); } \
  OPFORGE_FOR(Two) T two(T x) { return OPFORGE_LANES(x, x, x, formula); }
#define OPFORGE_BINARY_FOR(Width, name, formula) \
  OPFORGE_FOR(Width) T name(T x, opforge_prelude::Width<T> y) { \
    return OPFORGE_LANES(x, y, y, formula); \
  }
#define OPFORGE_BINARY(one, two, formula) \
  OPFORGE_BINARY_FOR(One, one, formula) OPFORGE_BINARY_FOR(Two, two, formula)
#define OPFORGE_TERNARY_FOR(Width, name, formula) \
  OPFORGE_FOR(Width) T name(T x, opforge_prelude::Width<T> y, opforge_prelude::Width<T> z) { \
    return OPFORGE_LANES(x, y, z, formula); \
  }
#define OPFORGE_TERNARY(one, two, formula) \
  OPFORGE_TERNARY_FOR(One, one, formula) OPFORGE_TERNARY_FOR(Two, two, formula)
#define OPFORGE_ARITHMETIC(sign, name) \
  OPFORGE_FOR(Any) T operator sign(T x, T y) { return OPFORGE_LANES(x, y, y, a sign b); } \
  OPFORGE_FOR(Any) T& operator sign##=(T& x, opforge_prelude::Any<T> y) { \
    return x = OPFORGE_LANES(x, y, y, a sign b); \
  } \
  OPFORGE_BINARY(__h##name, __h##name##2, a sign b) \
  OPFORGE_BINARY(__h##name##_rn, __h##name##2_rn, a sign b) \
  OPFORGE_BINARY(__h##name##_sat, __h##name##2_sat, __saturatef(a sign b))
#define OPFORGE_COMPARISON(name, formula) \
  OPFORGE_FOR(One) bool __h##name(T x, opforge_prelude::One<T> y) { \
    return OPFORGE_TEST(x, y, formula); \
  } \
  OPFORGE_FOR(Two) bool __hb##name##2(T x, T y) { return OPFORGE_TEST(x, y, formula); } \
  OPFORGE_BINARY_FOR(Two, __h##name##2, (formula) ? 1 : 0)
#define OPFORGE_RELATION(sign, name, ordered) \
  OPFORGE_FOR(Any) bool operator sign(T x, T y) { return OPFORGE_TEST(x, y, a sign b); } \
  OPFORGE_COMPARISON(name, ordered) \
  OPFORGE_COMPARISON(name##u, isnan(a) || isnan(b) || a sign b)
#define OPFORGE_STEP(sign, amount) \
  OPFORGE_FOR(Any) T& operator sign(T& x) { return x = OPFORGE_LANES(x, x, x, a + amount); } \
  OPFORGE_FOR(Any) T operator sign(T& x, int) { \
    const T before = x; \
    x = OPFORGE_LANES(x, x, x, a + amount); \
    return before; \
  }

OPFORGE_ARITHMETIC(+, add)
OPFORGE_ARITHMETIC(-, sub)
OPFORGE_ARITHMETIC(*, mul)
OPFORGE_ARITHMETIC(/, div)
OPFORGE_BINARY_FOR(Two, __h2div, a / b)
OPFORGE_FOR(Any) T operator+(T x) { return x; }
OPFORGE_FOR(Any) T operator-(T x) { return OPFORGE_LANES(x, x, x, -a); }
OPFORGE_STEP(++, 1)
OPFORGE_STEP(--, -1)

OPFORGE_RELATION(==, eq, a == b)
OPFORGE_RELATION(!=, ne, a < b || a > b)
OPFORGE_RELATION(<, lt, a < b)
OPFORGE_RELATION(<=, le, a <= b)
OPFORGE_RELATION(>, gt, a > b)
OPFORGE_RELATION(>=, ge, a >= b)
OPFORGE_FOR(One) bool __hisnan(T x) { return isnan(opforge_prelude::lane(x, 0)); }
OPFORGE_FOR(Two) T __hisnan2(T x) { return OPFORGE_LANES(x, x, x, isnan(a) ? 1 : 0); }
OPFORGE_FOR(One) int __hisinf(T x) {
  const float value = opforge_prelude::lane(x, 0);
  return isinf(value) ? static_cast<int>(copysignf(1, value)) : 0;
}

OPFORGE_TERNARY(__hfma, __hfma2, fmaf(a, b, c))
OPFORGE_TERNARY(__hfma_sat, __hfma2_sat, __saturatef(fmaf(a, b, c)))
OPFORGE_TERNARY(__hfma_relu, __hfma2_relu, fmaf(a, b, c) < 0 ? 0 : fmaf(a, b, c))
OPFORGE_BINARY(__hmax, __hmax2, fmaxf(a, b))
OPFORGE_BINARY(__hmin, __hmin2, fminf(a, b))
OPFORGE_BINARY(__hmax_nan, __hmax2_nan, isnan(a) || a > b ? a : b)
OPFORGE_BINARY(__hmin_nan, __hmin2_nan, isnan(a) || a < b ? a : b)
OPFORGE_UNARY(__hneg, __hneg2, -a)
OPFORGE_UNARY(__habs, __habs2, fabsf(a))
OPFORGE_UNARY(hrcp, h2rcp, 1 / a)
#define OPFORGE_FUNCTION(name) OPFORGE_UNARY(h##name, h2##name, name##f(a))
OPFORGE_FUNCTION(sqrt)
OPFORGE_FUNCTION(rsqrt)
OPFORGE_FUNCTION(exp)
OPFORGE_FUNCTION(exp2)
OPFORGE_FUNCTION(exp10)
OPFORGE_FUNCTION(log)
OPFORGE_FUNCTION(log2)
OPFORGE_FUNCTION(log10)
OPFORGE_FUNCTION(sin)
OPFORGE_FUNCTION(cos)
OPFORGE_FUNCTION(tanh)
OPFORGE_FUNCTION(ceil)
OPFORGE_FUNCTION(floor)
OPFORGE_FUNCTION(trunc)
OPFORGE_FUNCTION(rint)

// Below sm_80, the headers of early CUDA 12 also lack these ways in and out of bf16.
#define OPFORGE_MAKING(Type) template <class T = Type> OPFORGE_EMULATED T
#define OPFORGE_BITS(value) opforge_prelude::same_bits<opforge_prelude::Bits<decltype(value)>>(value)
OPFORGE_FOR(Two) float2 __bfloat1622float2(T x) {
  return {opforge_prelude::lane(x, 0), opforge_prelude::lane(x, 1)};
}
OPFORGE_MAKING(__nv_bfloat162) __float22bfloat162_rn(float2 x) {
  using opforge_prelude::Bf16;
  return opforge_prelude::from_lanes<T>(Bf16::narrow(x.x), Bf16::narrow(x.y));
}
OPFORGE_FOR(Two) typename opforge_prelude::Lanes<T>::Lane __low2bfloat16(T x) { return x.x; }
OPFORGE_FOR(Two) typename opforge_prelude::Lanes<T>::Lane __high2bfloat16(T x) { return x.y; }
template <class U, class T = __nv_bfloat162> OPFORGE_EMULATED T __halves2bfloat162(U x, U y) {
  return {x, y};
}
template <class U, class T = __nv_bfloat162> OPFORGE_EMULATED T make_bfloat162(U x, U y) {
  return {x, y};
}
template <class U, class T = __nv_bfloat162> OPFORGE_EMULATED T __bfloat162bfloat162(U x) {
  return {x, x};
}
OPFORGE_FOR(Two) T __lowhigh2highlow(T x) { return {x.y, x.x}; }
OPFORGE_FOR(Any) T __ldg(const T* source) { return *source; }
OPFORGE_FOR(One) unsigned short __bfloat16_as_ushort(T x) { return OPFORGE_BITS(x).lanes[0]; }
OPFORGE_FOR(One) short __bfloat16_as_short(T x) { return OPFORGE_BITS(x).lanes[0]; }
OPFORGE_MAKING(__nv_bfloat16) __ushort_as_bfloat16(unsigned short bits) {
  return opforge_prelude::same_bits<T>(bits);
}
OPFORGE_MAKING(__nv_bfloat16) __short_as_bfloat16(short bits) {
  return opforge_prelude::same_bits<T>(bits);
}
OPFORGE_MAKING(__nv_bfloat16) __int2bfloat16_rn(int x) {
  return opforge_prelude::same_bits<T>(opforge_prelude::Bf16::narrow(static_cast<float>(x)));
}
OPFORGE_FOR(One) int __bfloat162int_rn(T x) { return __float2int_rn(opforge_prelude::lane(x, 0)); }
// clang-format on
