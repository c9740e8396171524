#pragma once

// What kernels use of <type_traits>.

namespace std {

template <class T, T Value>
struct integral_constant {
  static constexpr T value = Value;
  using value_type = T;
  using type = integral_constant;
  __device__ constexpr operator T() const noexcept { return Value; }
  __device__ constexpr T operator()() const noexcept { return Value; }
};
template <bool Value>
using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class...>
using void_t = void;
template <class T>
__device__ T&& declval() noexcept;

// clang-format off
template <class T> struct type_identity { using type = T; };
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> : type_identity<T> {};
template <bool, class T, class U> struct conditional : type_identity<T> {};
template <class T, class U> struct conditional<false, T, U> : type_identity<U> {};
template <bool Value, class T = void> using enable_if_t = typename enable_if<Value, T>::type;
template <bool Value, class T, class U>
using conditional_t = typename conditional<Value, T, U>::type;

// A transformation: its result for any type, and then for those that differ.
#define OPFORGE_MAP(name, ...) \
  template <class T> struct name : type_identity<__VA_ARGS__> {}; \
  template <class T> using name##_t = typename name<T>::type;
#define OPFORGE_MAP_CASE(name, from, ...) \
  template <class T> struct name<from> : type_identity<__VA_ARGS__> {};

template <class T> using type_identity_t = typename type_identity<T>::type;
OPFORGE_MAP(remove_const, T)
OPFORGE_MAP_CASE(remove_const, const T, T)
OPFORGE_MAP(remove_volatile, T)
OPFORGE_MAP_CASE(remove_volatile, volatile T, T)
OPFORGE_MAP(remove_cv, remove_const_t<remove_volatile_t<T>>)
OPFORGE_MAP(remove_reference, T)
OPFORGE_MAP_CASE(remove_reference, T&, T)
OPFORGE_MAP_CASE(remove_reference, T&&, T)
OPFORGE_MAP(remove_cvref, remove_cv_t<remove_reference_t<T>>)
OPFORGE_MAP(remove_pointer, T)
OPFORGE_MAP_CASE(remove_pointer, T*, T)
OPFORGE_MAP_CASE(remove_pointer, T* const, T)
OPFORGE_MAP_CASE(remove_pointer, T* __restrict__, T)
OPFORGE_MAP(remove_extent, T)
OPFORGE_MAP_CASE(remove_extent, T[], T)
template <class T, size_t N> struct remove_extent<T[N]> : type_identity<T> {};
OPFORGE_MAP(add_const, const T)
OPFORGE_MAP(add_pointer, remove_reference_t<T>*)
OPFORGE_MAP(add_lvalue_reference, T&)
OPFORGE_MAP(add_rvalue_reference, T&&)
OPFORGE_MAP(underlying_type, __underlying_type(T))
template <class T> __device__ T __by_value(T);
OPFORGE_MAP(decay, decltype(std::__by_value(declval<T>())))

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class... Others> struct __is_among : false_type {};
template <class T, class First, class... Rest> struct __is_among<T, First, Rest...>
    : bool_constant<is_same<remove_cv_t<T>, First>::value || __is_among<T, Rest...>::value> {};

// A question: its answer for any type, and then the types for which it is true.
#define OPFORGE_TRAIT(name, ...) \
  template <class T> struct name : bool_constant<(__VA_ARGS__)> {}; \
  template <class T> constexpr bool name##_v = name<T>::value;
#define OPFORGE_TRAIT_CASE(name, of) template <class T> struct name<of> : true_type {};

OPFORGE_TRAIT(is_void, __is_among<T, void>::value)
OPFORGE_TRAIT(is_floating_point, __is_among<T, float, double, long double>::value)
OPFORGE_TRAIT(is_signed, is_floating_point_v<T> ||
              __is_among<T, char, signed char, short, int, long, long long, wchar_t>::value)
OPFORGE_TRAIT(is_unsigned, __is_among<T, bool, unsigned char, unsigned short, unsigned,
              unsigned long, unsigned long long, char16_t, char32_t>::value)
OPFORGE_TRAIT(is_arithmetic, is_signed_v<T> || is_unsigned_v<T>)
OPFORGE_TRAIT(is_integral, is_arithmetic_v<T> && !is_floating_point_v<T>)
OPFORGE_TRAIT(is_pointer, !is_same<remove_pointer_t<T>, T>::value)
OPFORGE_TRAIT(is_array, !is_same<remove_extent_t<T>, T>::value)
OPFORGE_TRAIT(is_reference, !is_same<remove_reference_t<T>, T>::value)
OPFORGE_TRAIT(is_const, !is_same<remove_const_t<T>, T>::value)
OPFORGE_TRAIT(is_volatile, !is_same<remove_volatile_t<T>, T>::value)
OPFORGE_TRAIT(is_lvalue_reference, false)
OPFORGE_TRAIT_CASE(is_lvalue_reference, T&)
OPFORGE_TRAIT(is_rvalue_reference, false)
OPFORGE_TRAIT_CASE(is_rvalue_reference, T&&)
OPFORGE_TRAIT(is_enum, __is_enum(T))
OPFORGE_TRAIT(is_class, __is_class(T))
OPFORGE_TRAIT(is_union, __is_union(T))
OPFORGE_TRAIT(is_empty, __is_empty(T))
OPFORGE_TRAIT(is_pod, __is_pod(T))
OPFORGE_TRAIT(is_trivial, __is_trivial(T))
OPFORGE_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
OPFORGE_TRAIT(is_standard_layout, __is_standard_layout(T))
OPFORGE_TRAIT(is_trivially_destructible, __has_trivial_destructor(T))
OPFORGE_TRAIT(is_default_constructible, __is_constructible(T))
OPFORGE_TRAIT(is_fundamental, is_arithmetic_v<T> || is_void_v<T>)
OPFORGE_TRAIT(is_scalar, is_arithmetic_v<T> || is_pointer_v<T> || is_enum_v<T>)

template <class T, class U> struct is_base_of : bool_constant<__is_base_of(T, U)> {};
template <class T, class U> struct is_convertible : bool_constant<__is_convertible_to(T, U)> {};
template <class T, class... U>
struct is_constructible : bool_constant<__is_constructible(T, U...)> {};
template <class T> struct negation : bool_constant<!T::value> {};
template <class...> struct conjunction : true_type {};
template <class T, class... U>
struct conjunction<T, U...> : conditional_t<bool(T::value), conjunction<U...>, T> {};
template <class...> struct disjunction : false_type {};
template <class T, class... U>
struct disjunction<T, U...> : conditional_t<bool(T::value), T, disjunction<U...>> {};
template <class T> struct rank : integral_constant<size_t, 0> {};
template <class T, size_t N> struct rank<T[N]> : integral_constant<size_t, 1 + rank<T>::value> {};
template <class T> struct extent : integral_constant<size_t, 0> {};
template <class T, size_t N> struct extent<T[N]> : integral_constant<size_t, N> {};
template <class T> constexpr size_t rank_v = rank<T>::value;
template <class T> constexpr size_t extent_v = extent<T>::value;
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};

template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class U> constexpr bool is_base_of_v = is_base_of<T, U>::value;
template <class T, class U> constexpr bool is_convertible_v = is_convertible<T, U>::value;
template <class T, class... U> constexpr bool is_constructible_v = is_constructible<T, U...>::value;
template <class T> constexpr bool negation_v = negation<T>::value;
template <class... T> constexpr bool conjunction_v = conjunction<T...>::value;
template <class... T> constexpr bool disjunction_v = disjunction<T...>::value;
template <class T> constexpr size_t alignment_of_v = alignof(T);

template <class T, class Char, class Short, class Int, class Long, class LongLong>
using __of_same_rank = conditional_t<sizeof(T) == 1, Char, conditional_t<sizeof(T) == 2, Short,
    conditional_t<sizeof(T) == 4, Int,
    conditional_t<__is_among<T, long long, unsigned long long>::value, LongLong, Long>>>>;
OPFORGE_MAP(make_signed, __of_same_rank<T, signed char, short, int, long, long long>)
OPFORGE_MAP(make_unsigned, __of_same_rank<T, unsigned char, unsigned short, unsigned,
                                          unsigned long, unsigned long long>)

template <class T, class... Rest> struct common_type : decay<T> {};
template <class T, class U, class... Rest> struct common_type<T, U, Rest...>
    : common_type<decltype(false ? declval<T>() : declval<U>()), Rest...> {};
template <class... T> using common_type_t = typename common_type<T...>::type;
template <class F, class... Args>
struct invoke_result : type_identity<decltype(declval<F>()(declval<Args>()...))> {};
template <class F, class... Args> using invoke_result_t = typename invoke_result<F, Args...>::type;

template <size_t Size, size_t Alignment = 16> struct aligned_storage {
  struct alignas(Alignment) type { unsigned char bytes[Size]; };
};
template <size_t Size, size_t Alignment = 16>
using aligned_storage_t = typename aligned_storage<Size, Alignment>::type;

#if __cplusplus >= 202002L
template <class T> concept integral = is_integral_v<T>;
template <class T> concept signed_integral = is_integral_v<T> && is_signed_v<T>;
template <class T> concept unsigned_integral = is_unsigned_v<T>;
template <class T> concept floating_point = is_floating_point_v<T>;
template <class T, class U> concept same_as = is_same_v<T, U>;
template <class T, class U> concept convertible_to = is_convertible_v<T, U>;
#endif
// clang-format on

#undef OPFORGE_MAP
#undef OPFORGE_MAP_CASE
#undef OPFORGE_TRAIT
#undef OPFORGE_TRAIT_CASE

}  // namespace std
