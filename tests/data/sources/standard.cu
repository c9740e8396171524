// What the standard headers must say. g++ agrees: g++ -std=c++20 -x c++ -D__global__= -fsyntax-only
#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <limits>
#include <type_traits>
#include <utility>

using namespace std;

struct Base { char tag; double value; };
struct Derived : Base {};
enum class Small : uint8_t {};

template <size_t... I> constexpr size_t sum(index_sequence<I...>) { return (I + ... + 0); }

__global__ void all(float* x, double* y) {
  static_assert(is_same_v<int64_t, long> && is_same_v<uintptr_t, size_t> && sizeof(int16_t) == 2);
  static_assert(is_same_v<decltype(INT64_C(1)), int64_t> && UINT32_MAX == 0xffffffff);
  static_assert(numeric_limits<int8_t>::min() == -128 && numeric_limits<uint16_t>::max() == 65535);
  static_assert(numeric_limits<int64_t>::lowest() == INT64_MIN && numeric_limits<size_t>::max() == SIZE_MAX);
  static_assert(numeric_limits<int>::digits == 31 && numeric_limits<uint64_t>::digits10 == 19);
  static_assert(numeric_limits<bool>::max() && !numeric_limits<bool>::is_signed);
  static_assert(numeric_limits<const float>::max() == 3.40282347e38f && FLT_MIN == 1.17549435e-38f);
  static_assert(numeric_limits<double>::epsilon() == 2.2204460492503131e-16 && DBL_MAX == 1.7976931348623157e308);
  static_assert(numeric_limits<float>::infinity() > FLT_MAX && -INFINITY < numeric_limits<float>::lowest());
  static_assert(!numeric_limits<Base>::is_specialized);

  static_assert(is_integral_v<const bool> && is_unsigned_v<uint8_t> && is_signed_v<float> && !is_integral_v<Small>);
  static_assert(is_pointer_v<int* const> && !is_pointer_v<int[2]> && is_array_v<int[2]>);
  static_assert(is_same_v<decay_t<const int(&)[3]>, const int*> && is_same_v<remove_cvref_t<const int&&>, int>);
  static_assert(is_same_v<make_unsigned_t<int64_t>, uint64_t> && is_same_v<make_signed_t<unsigned char>, signed char>);
  static_assert(is_same_v<common_type_t<char, float, long>, float> && is_same_v<underlying_type_t<Small>, uint8_t>);
  static_assert(is_base_of_v<Base, Derived> && is_convertible_v<Derived*, Base*> && !is_convertible_v<Small, int>);
  static_assert(conjunction_v<true_type, negation<false_type>> && !disjunction_v<> && is_trivially_copyable_v<Base>);
  static_assert(is_same_v<invoke_result_t<plus<>, char, double>, double> && floating_point<float> && !integral<float>);

  static_assert(offsetof(Base, value) == 8 && sum(make_index_sequence<5>{}) == 10);
  static_assert(std::clamp(7, 1, 5) == 5 && std::max({1, 9, 3}) == 9 && std::min<int64_t>(2, 3) == 2);
  static_assert(array<int, 3>{1, 2, 3}.back() == 3 && sizeof(array<char, 5>) == 5 && make_pair(1, 2.5).second == 2.5);

  assert(x != nullptr);
  std::swap(x[0], x[1]);
  std::memcpy(x + 2, y, 8);
  x[4] = std::isnan(x[0]) ? std::pow(x[1], 2) : std::abs(sqrt(x[1])) + M_PI + max(x[1], x[2]);
  y[1] = std::sqrt(2) + std::exp(y[0]) + std::fma(x[0], x[1], x[2]) + std::pow(2, 3) + NAN;
  std::printf("%f\n", y[1]);
}
