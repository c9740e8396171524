#pragma once

// What kernels use of <utility>, <algorithm>, <array> and <functional>. NVRTC itself has `move`,
// `forward` and `initializer_list`.

#include "prelude/type_traits.cuh"

namespace std {

template <class T>
__device__ constexpr const T& min(const T& a, const T& b) {
  return b < a ? b : a;
}
template <class T>
__device__ constexpr const T& max(const T& a, const T& b) {
  return a < b ? b : a;
}
template <class T, class Less>
__device__ constexpr const T& min(const T& a, const T& b, Less less) {
  return less(b, a) ? b : a;
}
template <class T, class Less>
__device__ constexpr const T& max(const T& a, const T& b, Less less) {
  return less(a, b) ? b : a;
}
template <class T>
__device__ constexpr const T& clamp(const T& value, const T& low, const T& high) {
  return std::min(std::max(value, low), high);
}

template <class T>
__device__ constexpr T min(initializer_list<T> values) {
  T least = *values.begin();
  for (const T& value : values) {
    least = std::min(least, value);
  }
  return least;
}
template <class T>
__device__ constexpr T max(initializer_list<T> values) {
  T greatest = *values.begin();
  for (const T& value : values) {
    greatest = std::max(greatest, value);
  }
  return greatest;
}

template <class T>
__device__ constexpr void swap(T& a, T& b) noexcept {
  T held = static_cast<T&&>(a);
  a = static_cast<T&&>(b);
  b = static_cast<T&&>(held);
}

template <class T, class U = T>
__device__ constexpr T exchange(T& target, U&& value) {
  T old = static_cast<T&&>(target);
  target = static_cast<U&&>(value);
  return old;
}
template <class T>
__device__ constexpr const T& as_const(T& value) noexcept {
  return value;
}

template <class T, class U>
struct pair {
  using first_type = T;
  using second_type = U;
  T first{};
  U second{};

  constexpr pair() = default;
  __device__ constexpr pair(const T& a, const U& b) : first(a), second(b) {}
  template <class V, class W>
  __device__ constexpr pair(const pair<V, W>& other) : first(other.first), second(other.second) {}
  __device__ constexpr bool operator==(const pair& other) const {
    return first == other.first && second == other.second;
  }
  __device__ constexpr bool operator<(const pair& other) const {
    return first < other.first || (!(other.first < first) && second < other.second);
  }
};
template <class T, class U>
__device__ constexpr pair<T, U> make_pair(T a, U b) {
  return {a, b};
}

template <class T, T... Values>
struct integer_sequence {
  __device__ static constexpr size_t size() { return sizeof...(Values); }
};
template <class T, size_t Left, T... Values>
struct __count_down : __count_down<T, Left - 1, T(Left - 1), Values...> {};
template <class T, T... Values>
struct __count_down<T, 0, Values...> {
  using type = integer_sequence<T, Values...>;
};
template <class T, T Count>
using make_integer_sequence = typename __count_down<T, Count>::type;
template <size_t... Values>
using index_sequence = integer_sequence<size_t, Values...>;
template <size_t Count>
using make_index_sequence = make_integer_sequence<size_t, Count>;
template <class... T>
using index_sequence_for = make_index_sequence<sizeof...(T)>;

/// Walks an array from its end.
template <class T>
struct __backwards {
  T* __after;

  __device__ constexpr T* base() const { return __after; }
  __device__ constexpr T& operator*() const { return __after[-1]; }
  __device__ constexpr T* operator->() const { return __after - 1; }
  __device__ constexpr __backwards& operator++() { return *this = {__after - 1}; }
  __device__ constexpr __backwards operator++(int) { return {__after--}; }
  __device__ constexpr __backwards operator+(ptrdiff_t steps) const { return {__after - steps}; }
  __device__ constexpr bool operator==(__backwards other) const { return __after == other.__after; }
  __device__ constexpr bool operator!=(__backwards other) const { return __after != other.__after; }
};

template <class T, size_t Count>
struct array {
  using value_type = T;
  using size_type = size_t;
  using iterator = T*;
  using const_iterator = const T*;
  // On the host, an array of nothing has one byte.
  conditional_t<Count == 0, char, T> __elements[Count > 0 ? Count : 1];

  __device__ constexpr size_t size() const { return Count; }
  __device__ constexpr bool empty() const { return Count == 0; }
  __device__ constexpr T& operator[](size_t index) { return data()[index]; }
  __device__ constexpr const T& operator[](size_t index) const { return data()[index]; }
  __device__ constexpr T& at(size_t index) { return data()[__checked(index)]; }
  __device__ constexpr const T& at(size_t index) const { return data()[__checked(index)]; }
  __device__ constexpr T* data() { return (T*)__elements; }
  __device__ constexpr const T* data() const { return (const T*)__elements; }
  __device__ constexpr T* begin() { return data(); }
  __device__ constexpr const T* begin() const { return data(); }
  __device__ constexpr T* end() { return data() + Count; }
  __device__ constexpr const T* end() const { return data() + Count; }
  __device__ constexpr const T* cbegin() const { return data(); }
  __device__ constexpr const T* cend() const { return data() + Count; }
  __device__ constexpr __backwards<T> rbegin() { return {end()}; }
  __device__ constexpr __backwards<T> rend() { return {begin()}; }
  __device__ constexpr __backwards<const T> rbegin() const { return {end()}; }
  __device__ constexpr __backwards<const T> rend() const { return {begin()}; }
  __device__ constexpr __backwards<const T> crbegin() const { return {end()}; }
  __device__ constexpr __backwards<const T> crend() const { return {begin()}; }
  __device__ constexpr T& front() { return __elements[0]; }
  __device__ constexpr T& back() { return __elements[Count - 1]; }
  __device__ constexpr const T& front() const { return __elements[0]; }
  __device__ constexpr const T& back() const { return __elements[Count - 1]; }
  __device__ constexpr void fill(const T& value) {
    for (T& element : *this) {
      element = value;
    }
  }

 private:
  /// A GPU cannot throw.
  __device__ static constexpr size_t __checked(size_t index) {
#ifndef OPFORGE_INSPECTING
    if (index >= Count) {
      __trap();
    }
#endif
    return index;
  }
};

// clang-format off
#define OPFORGE_OF_RANGE(name, Result, of_array) \
  template <class Range> \
  __device__ constexpr auto name(Range& range) -> decltype(range.name()) { return range.name(); } \
  template <class Range> \
  __device__ constexpr auto name(const Range& range) -> decltype(range.name()) { return range.name(); } \
  template <class T, size_t Count> \
  __device__ constexpr Result name(T (&elements)[Count]) { return of_array; }
OPFORGE_OF_RANGE(begin, T*, elements)
OPFORGE_OF_RANGE(end, T*, elements + Count)
OPFORGE_OF_RANGE(data, T*, elements)
OPFORGE_OF_RANGE(size, size_t, sizeof elements / sizeof(T))
#undef OPFORGE_OF_RANGE
// clang-format on

#if __cplusplus >= 201703L
template <class T, class... Rest>
array(T, Rest...) -> array<T, 1 + sizeof...(Rest)>;

template <size_t Index, class T, size_t Count>
__device__ constexpr const T& get(const array<T, Count>& whole) {
  return whole[Index];
}
template <size_t Index, class T, class U>
__device__ constexpr const auto& get(const pair<T, U>& whole) {
  if constexpr (Index == 0) {
    return whole.first;
  } else {
    return whole.second;
  }
}
template <size_t Index, class T, size_t Count>
__device__ constexpr T& get(array<T, Count>& whole) {
  return whole[Index];
}
template <size_t Index, class T, size_t Count>
__device__ constexpr T&& get(array<T, Count>&& whole) {
  return static_cast<T&&>(whole[Index]);
}
template <size_t Index, class T, class U>
__device__ constexpr auto& get(pair<T, U>& whole) {
  return const_cast<conditional_t<Index == 0, T, U>&>(std::get<Index>(std::as_const(whole)));
}
#endif

#define OPFORGE_FUNCTOR(name, sign, Result)                                                   \
  template <class T = void>                                                                   \
  struct name {                                                                               \
    __device__ constexpr Result operator()(const T& a, const T& b) const { return a sign b; } \
  };                                                                                          \
  template <>                                                                                 \
  struct name<void> {                                                                         \
    template <class T, class U>                                                               \
    __device__ constexpr auto operator()(const T& a, const U& b) const {                      \
      return a sign b;                                                                        \
    }                                                                                         \
  };
OPFORGE_FUNCTOR(plus, +, T)
OPFORGE_FUNCTOR(minus, -, T)
OPFORGE_FUNCTOR(multiplies, *, T)
OPFORGE_FUNCTOR(divides, /, T)
OPFORGE_FUNCTOR(equal_to, ==, bool)
OPFORGE_FUNCTOR(not_equal_to, !=, bool)
OPFORGE_FUNCTOR(less, <, bool)
OPFORGE_FUNCTOR(less_equal, <=, bool)
OPFORGE_FUNCTOR(greater, >, bool)
OPFORGE_FUNCTOR(greater_equal, >=, bool)
#undef OPFORGE_FUNCTOR

}  // namespace std
