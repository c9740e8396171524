#pragma once

// <tuple>, laid out as the host's library does it, so that host code can pass one to a kernel: the
// last element comes first, and an empty one takes no room. CCCL's tuple has the opposite order.

#include "prelude/type_traits.cuh"
#include "prelude/utility.cuh"

// CCCL declares the two traits of structured bindings too, in a form that depends on its release.
#if __cplusplus >= 201703L && (__has_include(<cuda/std/__tuple_dir/tuple_size.h>) || \
    __has_include(<cuda/std/detail/libcxx/include/__tuple_dir/structured_bindings.h>))
#include <cuda/std/tuple>
#else
namespace std {
template <class... T>
struct tuple_size;
template <size_t Index, class... T>
struct tuple_element;
}  // namespace std
#endif

namespace std {

template <class T>
constexpr size_t tuple_size_v = tuple_size<T>::value;
template <size_t Index, class T>
using tuple_element_t = typename tuple_element<Index, T>::type;

template <size_t Index, class T, bool = is_empty_v<T> && !is_final_v<T>>
struct __tuple_leaf {
  T __value;

  __device__ constexpr __tuple_leaf() : __value() {}
  template <class U>
  __device__ constexpr __tuple_leaf(int /*tag*/, U&& value) : __value(static_cast<U&&>(value)) {}
  __device__ constexpr T& __get() { return __value; }
  __device__ constexpr const T& __get() const { return __value; }
};
template <size_t Index, class T>
struct __tuple_leaf<Index, T, true> : private T {
  __device__ constexpr __tuple_leaf() : T() {}
  template <class U>
  __device__ constexpr __tuple_leaf(int /*tag*/, U&& value) : T(static_cast<U&&>(value)) {}
  __device__ constexpr T& __get() { return *this; }
  __device__ constexpr const T& __get() const { return *this; }
};

template <size_t Index, class... T>
struct __tuple_from {
  __tuple_from() = default;
  __device__ constexpr explicit __tuple_from(int /*tag*/) {}
};
template <size_t Index, class T>
struct __tuple_from<Index, T> : __tuple_leaf<Index, T> {
  using __tuple_leaf<Index, T>::__tuple_leaf;
};
template <size_t Index, class T, class Next, class... Rest>
struct __tuple_from<Index, T, Next, Rest...> : __tuple_from<Index + 1, Next, Rest...>,
                                               __tuple_leaf<Index, T> {
  __tuple_from() = default;
  template <class U, class... Others>
  __device__ constexpr __tuple_from(int tag, U&& first, Others&&... others)
      : __tuple_from<Index + 1, Next, Rest...>(tag, static_cast<Others&&>(others)...),
        __tuple_leaf<Index, T>(tag, static_cast<U&&>(first)) {}
};

template <class... T>
class tuple;

template <class... T>
struct tuple_size<tuple<T...>> : integral_constant<size_t, sizeof...(T)> {};
template <class... T>
struct tuple_size<const tuple<T...>> : tuple_size<tuple<T...>> {};
template <size_t Index, class... T>
struct tuple_element<Index, const tuple<T...>> : add_const<tuple_element_t<Index, tuple<T...>>> {};
template <class T, class... Rest>
struct tuple_element<0, tuple<T, Rest...>> : type_identity<T> {};
template <size_t Index, class T, class... Rest>
struct tuple_element<Index, tuple<T, Rest...>> : tuple_element<Index - 1, tuple<Rest...>> {};

template <class T, size_t Count>
struct tuple_size<array<T, Count>> : integral_constant<size_t, Count> {};
template <class T, size_t Count>
struct tuple_size<const array<T, Count>> : integral_constant<size_t, Count> {};
template <size_t Index, class T, size_t Count>
struct tuple_element<Index, array<T, Count>> : type_identity<T> {};
template <size_t Index, class T, size_t Count>
struct tuple_element<Index, const array<T, Count>> : type_identity<const T> {};

template <size_t Index, class... T>
__device__ constexpr decltype(auto) __element(tuple<T...>& whole) {
  return static_cast<__tuple_leaf<Index, tuple_element_t<Index, tuple<T...>>>&>(whole).__get();
}
template <size_t Index, class... T>
__device__ constexpr decltype(auto) __element(const tuple<T...>& whole) {
  return static_cast<const __tuple_leaf<Index, tuple_element_t<Index, tuple<T...>>>&>(whole)
      .__get();
}

template <class T>
__device__ constexpr void __swap_one(T& a, T& b) {
  swap(a, b);
}

/// Whether each element of the first tuple can be made from that of the second.
template <class To, class From, class = void>
struct __makes : false_type {};
template <class... T, class... U>
struct __makes<tuple<T...>, tuple<U...>, enable_if_t<sizeof...(T) == sizeof...(U)>>
    : conjunction<is_constructible<T, U>...> {};
template <class To, class From>
using __if_makes = enable_if_t<__makes<To, From>::value, int>;

template <class... T>
class tuple : public __tuple_from<0, T...> {
  using __base = __tuple_from<0, T...>;
  using __indexes = index_sequence_for<T...>;

  template <class Whole, size_t... Index>
  __device__ constexpr tuple(index_sequence<Index...> /*indexes*/, const Whole& other, int tag)
      : __base(tag, __element<Index>(other)...) {}
  template <class Whole, size_t... Index>
  __device__ constexpr tuple& __assign(index_sequence<Index...> /*indexes*/, const Whole& other) {
    const int each[] = {
        0, (static_cast<void>(__element<Index>(*this) = __element<Index>(other)), 0)...};
    static_cast<void>(each);
    return *this;
  }

  template <size_t... Index>
  __device__ constexpr void __swap(index_sequence<Index...> /*indexes*/, tuple& other) {
    const int each[] = {0,
                        (std::__swap_one(__element<Index>(*this), __element<Index>(other)), 0)...};
    static_cast<void>(each);
  }

 public:
  tuple() = default;
  tuple(const tuple&) = default;
  tuple(tuple&&) = default;
  template <size_t Count = sizeof...(T), enable_if_t<(Count > 0), int> = 0>
  __device__ constexpr tuple(const T&... values) : __base(0, values...) {}
  template <class First, class... U, enable_if_t<!is_same_v<remove_cvref_t<First>, tuple>, int> = 0,
            __if_makes<tuple, tuple<First&&, U&&...>> = 0>
  __device__ constexpr tuple(First&& first, U&&... values)
      : __base(0, static_cast<First&&>(first), static_cast<U&&>(values)...) {}
  template <class... U, __if_makes<tuple, tuple<const U&...>> = 0>
  __device__ constexpr tuple(const tuple<U...>& other) : tuple(__indexes(), other, 0) {}
  template <class U, class V, __if_makes<tuple, tuple<const U&, const V&>> = 0>
  __device__ constexpr tuple(const pair<U, V>& other) : __base(0, other.first, other.second) {}

  __device__ constexpr tuple& operator=(const tuple& other) { return __assign(__indexes(), other); }
  template <class... U>
  __device__ constexpr tuple& operator=(const tuple<U...>& other) {
    return __assign(__indexes(), other);
  }
  template <class U, class V>
  __device__ constexpr tuple& operator=(const pair<U, V>& other) {
    return *this = tuple<const U&, const V&>(other);
  }
  __device__ constexpr void swap(tuple& other) noexcept { __swap(__indexes(), other); }
};

/// The general `swap` would lose a value of a tuple of references.
template <class... T>
__device__ constexpr void swap(tuple<T...>& a, tuple<T...>& b) noexcept {
  a.swap(b);
}

#if __cplusplus >= 201703L
template <class... T>
tuple(T...) -> tuple<T...>;
#endif

template <size_t Index, class... T>
__device__ constexpr tuple_element_t<Index, tuple<T...>>& get(tuple<T...>& whole) {
  return std::__element<Index>(whole);
}
template <size_t Index, class... T>
__device__ constexpr const tuple_element_t<Index, tuple<T...>>& get(const tuple<T...>& whole) {
  return std::__element<Index>(whole);
}
template <size_t Index, class... T>
__device__ constexpr tuple_element_t<Index, tuple<T...>>&& get(tuple<T...>&& whole) {
  return static_cast<tuple_element_t<Index, tuple<T...>>&&>(std::__element<Index>(whole));
}

template <class T, size_t Index, bool Empty>
__device__ constexpr T& __of_type(const __tuple_leaf<Index, T, Empty>& leaf) {
  return const_cast<__tuple_leaf<Index, T, Empty>&>(leaf).__get();
}
template <class Element, class... T>
__device__ constexpr Element& get(tuple<T...>& whole) {
  return std::__of_type<Element>(whole);
}
template <class Element, class... T>
__device__ constexpr const Element& get(const tuple<T...>& whole) {
  return std::__of_type<Element>(whole);
}

template <class... T>
__device__ constexpr tuple<decay_t<T>...> make_tuple(T&&... values) {
  return tuple<decay_t<T>...>(static_cast<T&&>(values)...);
}
template <class... T>
__device__ constexpr tuple<T&...> tie(T&... values) {
  return tuple<T&...>(values...);
}
template <class... T>
__device__ constexpr tuple<T&&...> forward_as_tuple(T&&... values) {
  return tuple<T&&...>(static_cast<T&&>(values)...);
}

struct __ignored {
  template <class T>
  __device__ constexpr const __ignored& operator=(const T& /*value*/) const {
    return *this;
  }
};
static constexpr __device__ __ignored ignore{};

template <class F, class Whole, size_t... Index>
__device__ constexpr decltype(auto) __apply(F&& callable, Whole&& whole,
                                            index_sequence<Index...> /*indexes*/) {
  return static_cast<F&&>(callable)(std::get<Index>(static_cast<Whole&&>(whole))...);
}
template <class F, class Whole>
__device__ constexpr decltype(auto) apply(F&& callable, Whole&& whole) {
  return std::__apply(static_cast<F&&>(callable), static_cast<Whole&&>(whole),
                      make_index_sequence<tuple_size<remove_cvref_t<Whole>>::value>());
}

template <class Result, class A, class B, size_t... I, size_t... J>
__device__ constexpr Result __joined(const A& a, const B& b, index_sequence<I...> /*of_a*/,
                                     index_sequence<J...> /*of_b*/) {
  return Result(std::get<I>(a)..., std::get<J>(b)...);
}
template <class... T>
__device__ constexpr tuple<T...> tuple_cat(const tuple<T...>& only) {
  return only;
}
template <class... T, class... U, class... Rest>
__device__ constexpr auto tuple_cat(const tuple<T...>& a, const tuple<U...>& b,
                                    const Rest&... rest) {
  return tuple_cat(std::__joined<tuple<T..., U...>>(a, b, index_sequence_for<T...>(),
                                                    index_sequence_for<U...>()),
                   rest...);
}

template <size_t Index, size_t Count>
struct __tuple_order {
  template <class A, class B>
  __device__ static constexpr bool equal(const A& a, const B& b) {
    return std::get<Index>(a) == std::get<Index>(b) && __tuple_order<Index + 1, Count>::equal(a, b);
  }
  template <class A, class B>
  __device__ static constexpr bool less(const A& a, const B& b) {
    return std::get<Index>(a) < std::get<Index>(b) || (!(std::get<Index>(b) < std::get<Index>(a)) &&
                                                       __tuple_order<Index + 1, Count>::less(a, b));
  }
};
template <size_t Count>
struct __tuple_order<Count, Count> {
  template <class A, class B>
  __device__ static constexpr bool equal(const A& /*a*/, const B& /*b*/) {
    return true;
  }
  template <class A, class B>
  __device__ static constexpr bool less(const A& /*a*/, const B& /*b*/) {
    return false;
  }
};

#define OPFORGE_COMPARISON(sign, ...)                                                   \
  template <class... T, class... U, class Order = __tuple_order<0, sizeof...(T)>>       \
  __device__ constexpr bool operator sign(const tuple<T...>& a, const tuple<U...>& b) { \
    return __VA_ARGS__;                                                                 \
  }
OPFORGE_COMPARISON(==, Order::equal(a, b))
OPFORGE_COMPARISON(!=, !Order::equal(a, b))
OPFORGE_COMPARISON(<, Order::less(a, b))
OPFORGE_COMPARISON(>, Order::less(b, a))
OPFORGE_COMPARISON(<=, !Order::less(b, a))
OPFORGE_COMPARISON(>=, !Order::less(a, b))
#undef OPFORGE_COMPARISON

}  // namespace std
