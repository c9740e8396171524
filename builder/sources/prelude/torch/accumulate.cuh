#pragma once

// The types that PyTorch computes and sums in.

#include "prelude/c_types.cuh"
#include "prelude/torch/declared.cuh"
#include "prelude/type_traits.cuh"

namespace at {

template <class T>
struct OpMathType
    : std::conditional<std::__is_among<T, Half, BFloat16, Float8_e4m3fn, Float8_e4m3fnuz,
                                       Float8_e5m2, Float8_e5m2fnuz>::value &&
                           !std::is_const_v<T>,
                       float, T> {};
template <>
struct OpMathType<complex<Half>> : std::type_identity<complex<float>> {};
template <class T>
using opmath_type = typename OpMathType<T>::type;

/// Integers are summed in 64 bits, and narrow floats in 32. On the CPU, floats are summed in 64.
template <class T, bool IsCuda>
struct AccumulateType
    : std::conditional<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, opmath_type<T>> {
};
template <bool IsCuda>
struct AccumulateType<__half, IsCuda> : std::type_identity<float> {};
template <>
struct AccumulateType<float, false> : std::type_identity<double> {};
template <>
struct AccumulateType<complex<float>, false> : std::type_identity<complex<double>> {};
template <class T, bool IsCuda = true>
using acc_type = typename AccumulateType<T, IsCuda>::type;

}  // namespace at
