// Types and constants that must be as the host has them. nvcc agrees with every assertion.
#include <array>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

using namespace std;

template <class T> using limits = numeric_limits<T>;
template <class Expected, class T> constexpr bool is(T) { return is_same_v<T, Expected>; }

struct Empty {};
struct Signal { char tag; complex<float> value; };
struct Counted { Counted() : count(0), tag(0) {} int count; char tag; };
struct Named { Named(const char*); ~Named(); int count; char tag; };
struct Plain { int count; char tag; };
struct Tagged : Counted { char more; };
struct Labelled : Named { char more; };
struct Extended : Plain { char more; };
struct Pinned { Pinned& operator=(const Pinned&) = delete; __device__ int size() const; int width; };
struct Sealed final {};
typedef struct { float x, y, z; } __align__(16) Padded;
struct [[gnu::packed]] Tight { char tag; int count; };

constexpr __host__ __device__ int swapped() {
  int a = 1, b = 3;
  auto first = tie(a), second = tie(b);
  swap(first, second);
  pair<int, int> both{a, b};
  get<0>(both) *= 10;
  return both.first + both.second;
}

constexpr tuple<char, int, short> triple{'a', 2, 3};
constexpr tuple<int, int> couple{1, 2};

__global__ void layouts(Signal* signal, Tagged* tagged, Labelled* labelled, Extended* extended) {
  static_assert(is_same_v<int_fast16_t, long> && is_same_v<uint_fast32_t, unsigned long>);
  static_assert(sizeof(int_fast8_t) == 1 && sizeof(int_least16_t) == 2 && INT_FAST32_MAX == LONG_MAX);
  static_assert(sizeof(array<double, 0>) == 1 && sizeof(pair<char, double>) == 16);
  static_assert(sizeof(Padded) == 16 && sizeof(Tight) == 5);
  static_assert(alignof(complex<double>) == 8 && sizeof(Signal) == 12);
  static_assert(sizeof(Tagged) == 8 && sizeof(Labelled) == 8 && sizeof(Extended) == 12);
#if __CUDACC_VER_MAJOR__ == 13 && __CUDACC_VER_MINOR__ == 0  // Later ones do not order these addresses.
  static_assert(&get<0>(couple) > &get<1>(couple));
#endif
  static_assert(sizeof(triple) == 12 && sizeof(tuple<char, char, int>) == 8 && sizeof(tuple<int, Empty>) == 4);
  static_assert(sizeof(tuple<char, tuple<char, int>>) == 12 && sizeof(tuple<>) == 1);
}

__global__ void tuples(int* out, tuple<int, float> given) {
  static_assert(get<short>(triple) == 3 && tuple_size_v<decltype(triple)> == 3);
  static_assert(is_same_v<tuple_element_t<1, decltype(triple)>, const int>);
  static_assert(couple == make_tuple(1, 2L) && couple < tuple(1, 3) && couple >= tuple(0, 9));
  static_assert(get<3>(tuple_cat(couple, triple)) == 2 && swapped() == 31);
  static_assert(apply([](int a, int b) { return 10 * a + b; }, couple) == 12);
  auto [count, scale] = given;
  tie(out[0], out[1]) = make_pair(count, 2);
  given = tuple<long, double>(1, scale);
  out[2] = get<0>(forward_as_tuple(out[0] + 1)) + get<1>(std::move(given));
}

__global__ void numbers(float* x, int n) {
  static_assert(limits<char16_t>::max() == 0xFFFF && limits<char32_t>::digits == 32);
  static_assert(limits<wchar_t>::min() == INT_MIN && limits<char8_t>::max() == 255);
  static_assert(limits<const volatile int>::max() == INT_MAX && limits<unsigned>::is_modulo);
  static_assert(limits<__int128>::digits == 127 && limits<unsigned __int128>::max() + 1 == 0);
  static_assert(limits<float>::max_digits10 == 9 && limits<float>::min_exponent10 == -37);
  static_assert(limits<double>::digits10 == 15 && limits<double>::max_exponent10 == 308);
  static_assert(limits<double>::min_exponent == -1021 && limits<long double>::digits == 64);
  static_assert(limits<float>::round_style == round_to_nearest && limits<float>::round_error() == 0.5f);

  static_assert(is_same_v<decltype(sinh(n) + expm1(n) + erfc(n) + rint(n) + ldexp(n, 1)), double>);
  static_assert(is_same_v<decltype(fma(*x, *x, n)), double> && is_same_v<decltype(fma(*x, *x, *x)), float>);
  static_assert(is_same_v<decltype(lround(n)), long> && is_same_v<decltype(isnan(n)), bool>);
  static_assert(is_same_v<decltype(pow(*x, n)), double> && is_same_v<decltype(std::pow(*x, *x)), float>);
  static_assert(is<double>(M_PI) && is<float>(INFINITY) && is<long>(__LONG_MAX__) && EXIT_FAILURE == 1);
  *x = std::sinh(n) + std::pow(*x, n) + std::lround(n) + std::isnan(n);
}

__global__ void traits() {
  static_assert(is_copy_assignable_v<Plain> && !is_copy_assignable_v<Pinned> && !is_move_assignable_v<const int>);
  static_assert(is_trivially_copy_constructible_v<Plain> && is_nothrow_move_constructible_v<Plain>);
  static_assert(is_assignable_v<int&, float> && !is_assignable_v<int, int> && !is_copy_constructible_v<void>);
  static_assert(is_object_v<int[2]> && !is_object_v<int&> && is_function_v<int(int) const> && !is_function_v<void>);
  static_assert(is_member_object_pointer_v<int Pinned::*> && is_member_function_pointer_v<int (Pinned::*)()>);
  static_assert(is_scalar_v<nullptr_t> && is_compound_v<int*> && is_final_v<Sealed> && is_aggregate_v<Plain>);
  static_assert(is_destructible_v<int&> && !is_destructible_v<void> && is_trivially_destructible_v<Plain[2]>);
  static_assert(is_same_v<decay_t<void>, void> && is_same_v<decay_t<int(int)>, int (*)(int)>);
  static_assert(is_same_v<add_lvalue_reference_t<void>, void> && is_same_v<add_cv_t<int>, const volatile int>);
  static_assert(is_same_v<remove_all_extents_t<int[][2]>, int> && extent_v<int[2][3], 1> == 3 && rank_v<int[][2]> == 2);
  static_assert(is_same_v<make_unsigned_t<const int>, const unsigned> && is_integral_v<char8_t>);
  static_assert(is_invocable_r_v<long, int (*)(int), char> && !is_invocable_v<int (*)(int), Plain>);
  static_assert(is_same_v<common_type_t<const int&, int&>, int> && is_pointer_v<int* volatile>);
}
