#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

#include "opforge/dtype.hpp"
#include "ops/call/framework.hpp"

// The members from which a function's struct is made. See ops/call/declare.hpp.

namespace opforge::internal {

/// A string as a template argument.
template <std::size_t Length>
struct Literal {
  // NOLINTBEGIN(google-explicit-constructor, modernize-avoid-c-arrays)
  consteval Literal(const char (&given)[Length]) { std::copy_n(given, Length, text); }
  char text[Length]{};
  // NOLINTEND(google-explicit-constructor, modernize-avoid-c-arrays)
};

class Member {
 public:
  explicit Member(Argument* argument) : argument_(argument) {}

  [[nodiscard]] const std::string& name() const { return argument_->parameter->name; }
  /// False if it is optional and the caller passed none.
  [[nodiscard]] bool given() const { return argument_->given; }
  [[nodiscard]] Argument& argument() const { return *argument_; }

 private:
  Argument* argument_;
};

class TensorMember : public Member {
 public:
  using Member::Member;

  /// Null if it is not given, or is empty.
  template <typename T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(view().data);
  }
  [[nodiscard]] DType dtype() const { return static_cast<DType>(view().element); }
  [[nodiscard]] Sizes sizes() const { return view().sizes; }
  [[nodiscard]] Size size(std::size_t axis) const { return sizes()[axis]; }
  [[nodiscard]] Size count() const {
    return std::accumulate(sizes().begin(), sizes().end(), Size(1), std::multiplies());
  }
  /// 0 if it is not given.
  [[nodiscard]] std::int64_t stride(std::size_t axis) const {
    return given() ? view().strides[axis] : 0;
  }
  [[nodiscard]] View& view() const { return argument().tensor; }
};

/// A value that lies in the argument's `Field`.
template <typename Value, auto Field>
class ScalarMember : public Member {
 public:
  using Member::Member;

  [[nodiscard]] Value value() const { return static_cast<Value>(argument().*Field); }
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator Value() const { return value(); }
  [[nodiscard]] std::optional<Value> optional() const {
    return given() ? std::optional(value()) : std::nullopt;
  }
};

using IntegerMember = ScalarMember<std::int64_t, &Argument::integer>;
using TextMember = ScalarMember<std::string_view, &Argument::text>;

template <typename T>
class ObjectMember : public Member {
 public:
  using Member::Member;
  using Object = T;

  T* operator->() const { return static_cast<T*>(argument().object.get()); }
  void set(std::shared_ptr<T> object) const { argument().object = std::move(object); }
};

template <typename Base, Literal Text, Parameter::Kind Kind,
          Parameter::Access Access = Parameter::Access::in, std::int64_t Least = 0,
          std::int64_t Most = 0>
class Declared : public Base {
 public:
  using Base::Base;

  static void add_to(Declaration& function) {
    Parameter parameter{.kind = Kind, .access = Access, .least = Least, .most = Most};
    if constexpr (Kind == Parameter::Kind::object) {
      parameter.object_type = &typeid(typename Base::Object);
    }
    function.add(std::move(parameter), Text.text);
  }
};

inline constexpr std::int64_t least_int = std::numeric_limits<int>::min();
inline constexpr std::int64_t largest_int = std::numeric_limits<int>::max();
inline constexpr std::int64_t largest_integer = std::numeric_limits<std::int64_t>::max();

template <Literal Rule>
using In = Declared<TensorMember, Rule, Parameter::Kind::tensor>;
/// The kernels write it. If they need a copy, that is copied back.
template <Literal Rule>
using InOut = Declared<TensorMember, Rule, Parameter::Kind::tensor, Parameter::Access::in_out>;
/// A result. If its shape is `[...]`, the function allocates it.
template <Literal Rule>
using Out = Declared<TensorMember, Rule, Parameter::Kind::tensor, Parameter::Access::out>;

template <Literal Name, std::int64_t Least = 0, std::int64_t Most = largest_int>
using Integer =
    Declared<IntegerMember, Name, Parameter::Kind::integer, Parameter::Access::in, Least, Most>;
/// None of them is negative.
template <Literal Name>
using Integers = Declared<ScalarMember<std::span<const std::int64_t>, &Argument::integers>, Name,
                          Parameter::Kind::integers, Parameter::Access::in, 0, largest_integer>;
template <Literal Name>
using Real = Declared<ScalarMember<double, &Argument::real>, Name, Parameter::Kind::real>;
template <Literal Name>
using Flag = Declared<ScalarMember<bool, &Argument::integer>, Name, Parameter::Kind::flag>;
template <Literal Name>
using Text = Declared<TextMember, Name, Parameter::Kind::text>;
/// fp32, fp16 or bf16.
template <Literal Name>
using FloatType = Declared<ScalarMember<DType, &Argument::integer>, Name, Parameter::Kind::dtype>;

template <Literal Name, typename T>
using Object = Declared<ObjectMember<T>, Name, Parameter::Kind::object>;
/// A result. The caller's handle to it keeps the call's arguments alive.
template <Literal Name, typename T>
using NewObject = Declared<ObjectMember<T>, Name, Parameter::Kind::object, Parameter::Access::out>;
/// It is passed only to be kept alive in that way.
template <Literal Name>
using Owner = Declared<Member, Name, Parameter::Kind::anything>;
/// A result. The function sets the argument's `text`, to memory that outlasts the call.
template <Literal Name>
using NewText = Declared<Member, Name, Parameter::Kind::text, Parameter::Access::out>;

}  // namespace opforge::internal
