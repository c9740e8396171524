#pragma once

// Has NVRTC spell out a kernel's parameters. The lowered name of `described<...>` holds each type,
// with template arguments filled in and aliases resolved. See builder/compile/signature_probe.cpp.

namespace opforge_prelude {

/// `Core` is the type itself, or what it points to; of an enum, its integer type.
template <class Type, class Core, int IsPointer, int IsConst, int CoreSize, int CoreAlignment>
struct Parameter {};

template <class T, bool = __is_enum(T)>
struct Plain {
  using Type = T;
  static constexpr int is_const = 0;
};
template <class T>
struct Plain<T, true> : Plain<__underlying_type(T)> {};

template <class T>
struct Core : Plain<T> {};
template <class T>
struct Core<const T> : Core<T> {
  static constexpr int is_const = 1;
};
template <class T>
struct Core<volatile T> : Core<T> {};
template <class T>
struct Core<const volatile T> : Core<const T> {};
template <class T, size_t Count>
struct Core<T[Count]> : Core<T> {};
template <class T, size_t Count>
struct Core<const T[Count]> : Core<const T> {};

/// Both are 0 for void, and for a type that is only declared.
template <class T, class = size_t>
struct Extent {
  static constexpr int size = 0;
  static constexpr int alignment = 0;
};
template <class T>
struct Extent<T, decltype(sizeof(T))> {
  static constexpr int size = sizeof(T);
  static constexpr int alignment = alignof(T);
};

template <class Type, class Pointee, int IsPointer, class Found = typename Core<Pointee>::Type>
using ParameterOf = Parameter<Type, Found, IsPointer, Core<Pointee>::is_const, Extent<Found>::size,
                              Extent<Found>::alignment>;

template <class T>
struct Describe {
  using Type = ParameterOf<T, T, 0>;
};
template <class T>
struct Describe<T*> {
  using Type = ParameterOf<T*, T, 1>;
};
template <class T>
struct Describe<T* __restrict__> : Describe<T*> {};
template <class T>
struct Describe<T&> {
  using Type = ParameterOf<T&, T, 1>;
};

template <class... Parameters>
struct Signature {};

template <class... Types>
__device__ Signature<typename Describe<Types>::Type...> signature_of(void (*kernel)(Types...));

template <class Signature>
__device__ char described;

}  // namespace opforge_prelude
