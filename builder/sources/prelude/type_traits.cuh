#pragma once

// <type_traits>, and the simple parts of <concepts>.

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
OPFORGE_MAP_CASE(remove_pointer, T* volatile, T)
OPFORGE_MAP_CASE(remove_pointer, T* const volatile, T)
OPFORGE_MAP_CASE(remove_pointer, T* __restrict__, T)
OPFORGE_MAP(remove_extent, T)
OPFORGE_MAP_CASE(remove_extent, T[], T)
template <class T, size_t N> struct remove_extent<T[N]> : type_identity<T> {};
OPFORGE_MAP(remove_all_extents, T)
OPFORGE_MAP_CASE(remove_all_extents, T[], remove_all_extents_t<T>)
template <class T, size_t N> struct remove_all_extents<T[N]> : remove_all_extents<T> {};
OPFORGE_MAP(add_const, const T)
OPFORGE_MAP(add_volatile, volatile T)
OPFORGE_MAP(add_cv, const volatile T)
OPFORGE_MAP(add_pointer, remove_reference_t<T>*)
// There is no reference to void.
template <class T, class = void> struct __references { using left = T; using right = T; };
template <class T> struct __references<T, void_t<T&>> { using left = T&; using right = T&&; };
OPFORGE_MAP(add_lvalue_reference, typename __references<T>::left)
OPFORGE_MAP(add_rvalue_reference, typename __references<T>::right)
template <class T, bool = __is_enum(T)> struct underlying_type {};
template <class T> struct underlying_type<T, true> : type_identity<__underlying_type(T)> {};
template <class T> using underlying_type_t = typename underlying_type<T>::type;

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

#if __cplusplus >= 202002L
using __char8 = char8_t;
#else
using __char8 = unsigned char;
#endif
OPFORGE_TRAIT(is_void, __is_among<T, void>::value)
OPFORGE_TRAIT(is_null_pointer, __is_among<T, decltype(nullptr)>::value)
OPFORGE_TRAIT(is_floating_point, __is_among<T, float, double, long double>::value)
OPFORGE_TRAIT(is_signed, is_floating_point_v<T> ||
              __is_among<T, char, signed char, short, int, long, long long, wchar_t>::value)
OPFORGE_TRAIT(is_unsigned, __is_among<T, bool, unsigned char, unsigned short, unsigned,
              unsigned long, unsigned long long, __char8, char16_t, char32_t>::value)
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
OPFORGE_TRAIT(is_final, __is_final(T))
OPFORGE_TRAIT(is_abstract, __is_abstract(T))
OPFORGE_TRAIT(is_polymorphic, __is_polymorphic(T))
OPFORGE_TRAIT(is_aggregate, __is_aggregate(remove_cv_t<T>))
OPFORGE_TRAIT(has_virtual_destructor, __has_virtual_destructor(T))
OPFORGE_TRAIT(has_unique_object_representations, __has_unique_object_representations(T))
OPFORGE_TRAIT(is_function, !is_const_v<const T> && !is_reference_v<T>)
OPFORGE_TRAIT(is_object, !is_function_v<T> && !is_reference_v<T> && !is_void_v<T>)
OPFORGE_TRAIT(is_unbounded_array, false)
OPFORGE_TRAIT_CASE(is_unbounded_array, T[])
OPFORGE_TRAIT(is_bounded_array, is_array_v<T> && !is_unbounded_array_v<T>)
template <class T> struct __member : false_type { using of = void; };
template <class T, class Class> struct __member<T Class::*> : true_type { using of = T; };
OPFORGE_TRAIT(is_member_pointer, __member<remove_cv_t<T>>::value)
OPFORGE_TRAIT(is_member_function_pointer, is_function_v<typename __member<remove_cv_t<T>>::of>)
OPFORGE_TRAIT(is_member_object_pointer, is_member_pointer_v<T> && !is_member_function_pointer_v<T>)
OPFORGE_TRAIT(is_fundamental, is_arithmetic_v<T> || is_void_v<T> || is_null_pointer_v<T>)
OPFORGE_TRAIT(is_compound, !is_fundamental_v<T>)
OPFORGE_TRAIT(is_scalar, is_arithmetic_v<T> || is_pointer_v<T> || is_enum_v<T> ||
              is_null_pointer_v<T> || is_member_pointer_v<T>)

template <class T, class = void> struct __destruction {
  static constexpr bool is_possible = is_reference_v<T>, cannot_throw = is_possible;
};
template <class T> struct __destruction<T, enable_if_t<!is_reference_v<T>, decltype(declval<T&>().~T())>> {
  static constexpr bool is_possible = true, cannot_throw = noexcept(declval<T&>().~T());
};
OPFORGE_TRAIT(is_destructible, __destruction<remove_all_extents_t<T>>::is_possible && !is_unbounded_array_v<T>)
OPFORGE_TRAIT(is_nothrow_destructible, is_destructible_v<T> && __destruction<remove_all_extents_t<T>>::cannot_throw)
OPFORGE_TRAIT(is_trivially_destructible, is_destructible_v<T> && (is_reference_v<T> || __has_trivial_destructor(T)))

template <class T, class U, class = void> struct __can_assign : false_type {};
template <class T, class U> struct __can_assign<T, U, void_t<decltype(declval<T>() = declval<U>())>> : true_type {};
// The plain traits of construction and assignment, and their `trivially_` and `nothrow_` forms.
#define OPFORGE_TRAITS_OF(way, constructs, ...) \
  template <class T, class... U> struct is_##way##constructible : bool_constant<constructs(T, U...)> {}; \
  template <class T, class... U> constexpr bool is_##way##constructible_v = constructs(T, U...); \
  template <class T, class U> struct is_##way##assignable : bool_constant<__VA_ARGS__> {}; \
  template <class T, class U> constexpr bool is_##way##assignable_v = is_##way##assignable<T, U>::value; \
  OPFORGE_TRAIT(is_##way##default_constructible, is_##way##constructible_v<T>) \
  OPFORGE_TRAIT(is_##way##copy_constructible, is_##way##constructible_v<T, add_lvalue_reference_t<const T>>) \
  OPFORGE_TRAIT(is_##way##move_constructible, is_##way##constructible_v<T, add_rvalue_reference_t<T>>) \
  OPFORGE_TRAIT(is_##way##copy_assignable, is_##way##assignable_v<add_lvalue_reference_t<T>, add_lvalue_reference_t<const T>>) \
  OPFORGE_TRAIT(is_##way##move_assignable, is_##way##assignable_v<add_lvalue_reference_t<T>, add_rvalue_reference_t<T>>)
OPFORGE_TRAITS_OF(, __is_constructible, __can_assign<T, U>::value)
OPFORGE_TRAITS_OF(trivially_, __is_trivially_constructible, __is_trivially_assignable(T, U))
OPFORGE_TRAITS_OF(nothrow_, __is_nothrow_constructible, __is_nothrow_assignable(T, U))
#undef OPFORGE_TRAITS_OF

template <class T, class U = remove_reference_t<T>>
using __decayed = conditional_t<is_array_v<U>, add_pointer<remove_extent_t<U>>,
                                conditional_t<is_function_v<U>, add_pointer<U>, remove_cv<U>>>;
OPFORGE_MAP(decay, typename __decayed<T>::type)

template <class T, class U> struct is_base_of : bool_constant<__is_base_of(T, U)> {};
template <class T, class U> struct is_convertible : bool_constant<__is_convertible_to(T, U)> {};
template <class T> struct negation : bool_constant<!T::value> {};
template <class...> struct conjunction : true_type {};
template <class T, class... U>
struct conjunction<T, U...> : conditional_t<bool(T::value), conjunction<U...>, T> {};
template <class...> struct disjunction : false_type {};
template <class T, class... U>
struct disjunction<T, U...> : conditional_t<bool(T::value), T, disjunction<U...>> {};
template <class T> struct rank : integral_constant<size_t, 0> {};
template <class T, size_t N> struct rank<T[N]> : integral_constant<size_t, 1 + rank<T>::value> {};
template <class T> struct rank<T[]> : integral_constant<size_t, 1 + rank<T>::value> {};
template <class T, unsigned Axis = 0> struct extent : integral_constant<size_t, 0> {};
template <class T, size_t N, unsigned Axis> struct extent<T[N], Axis>
    : integral_constant<size_t, Axis == 0 ? N : extent<T, Axis - 1>::value> {};
template <class T, unsigned Axis> struct extent<T[], Axis>
    : integral_constant<size_t, Axis == 0 ? 0 : extent<T, Axis - 1>::value> {};
template <class T> constexpr size_t rank_v = rank<T>::value;
template <class T, unsigned Axis = 0> constexpr size_t extent_v = extent<T, Axis>::value;
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};

template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class U> constexpr bool is_base_of_v = is_base_of<T, U>::value;
template <class T, class U> constexpr bool is_convertible_v = is_convertible<T, U>::value;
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

OPFORGE_MAP_CASE(make_signed, const T, const make_signed_t<T>)
OPFORGE_MAP_CASE(make_unsigned, const T, const make_unsigned_t<T>)

// These have no `type` where there is none, so that an overload can ask.
template <class... T> struct common_type {};
template <class... T> using common_type_t = typename common_type<T...>::type;
template <class T, class U, class = void> struct __common {};
template <class T, class U> struct __common<T, U, void_t<decltype(false ? declval<T>() : declval<U>())>>
    : decay<decltype(false ? declval<T>() : declval<U>())> {};
template <class Void, class First, class... Rest> struct __common_with {};
template <class First, class... Rest> struct __common_with<void_t<typename First::type>, First, Rest...>
    : common_type<typename First::type, Rest...> {};
template <class T> struct common_type<T> : decay<T> {};
template <class T, class U> struct common_type<T, U> : __common<decay_t<T>, decay_t<U>> {};
template <class T, class U, class V, class... Rest> struct common_type<T, U, V, Rest...>
    : __common_with<void, common_type<T, U>, V, Rest...> {};

template <class Void, class F, class... Args> struct __call { using works = false_type; };
template <class F, class... Args> struct __call<void_t<decltype(declval<F>()(declval<Args>()...))>, F, Args...>
    : type_identity<decltype(declval<F>()(declval<Args>()...))> { using works = true_type; };
template <class F, class... Args> struct invoke_result : __call<void, F, Args...> {
  static_assert(!is_member_pointer_v<decay_t<F>>, "opforge's <type_traits> cannot call a pointer to a member");
};
template <class F, class... Args> using invoke_result_t = typename invoke_result<F, Args...>::type;
template <class F, class... Args> struct is_invocable : invoke_result<F, Args...>::works {};
template <class F, class... Args> constexpr bool is_invocable_v = is_invocable<F, Args...>::value;
template <class R, class Call> struct __returns : disjunction<is_void<R>, is_convertible<typename Call::type, R>> {};
template <class R, class F, class... Args>
struct is_invocable_r : conjunction<is_invocable<F, Args...>, __returns<R, invoke_result<F, Args...>>> {};
template <class R, class F, class... Args> constexpr bool is_invocable_r_v = is_invocable_r<R, F, Args...>::value;
template <class> struct result_of;
template <class F, class... Args> struct result_of<F(Args...)> : invoke_result<F, Args...> {};
template <class T> using result_of_t = typename result_of<T>::type;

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
template <class T, class U> concept derived_from = is_base_of_v<U, T> && is_convertible_v<const T*, const U*>;
template <class T, class... U> concept constructible_from = is_constructible_v<T, U...>;
template <class F, class... Args> concept invocable = is_invocable_v<F, Args...>;
__device__ constexpr bool is_constant_evaluated() noexcept { return __builtin_is_constant_evaluated(); }
#endif
// clang-format on

#undef OPFORGE_MAP
#undef OPFORGE_MAP_CASE
#undef OPFORGE_TRAIT
#undef OPFORGE_TRAIT_CASE

}  // namespace std
