#pragma once

#include <utility>

#include "ops/call/call.hpp"

// An op declares a function as a struct of its parameters, with a method that runs it:
//
//   struct RmsNorm {
//     In<"x: T[rows width]"> x;
//     In<"weight?: T[width]"> weight;
//     Real<"epsilon"> epsilon;
//     Out<"y: T[rows width]"> y;
//
//     void run(Call& call) const {
//       call.launch<NormLauncher>([&](const NormLauncher& launcher) { ... });
//     }
//   };
//
// The checks, the results' memory, the Python function, its stub, its torch.library schema and its
// fake function all follow from that. ops/call/parameters.hpp lists the kinds of member. A struct
// of members may itself be a member, so that two functions can share some.
//
// A `?` after a name lets the caller pass none. A tensor's rule has three parts:
//
//   type     `T` is fp32, fp16 or bf16, and the same for every `T` of the call. `float` is any of
//            the three. Or name types: `int64`, `int8|uint8`.
//   shape    Each size is a number, a name, or a multiple such as `3*width`. The first tensor with
//            a name gives its value, and the others must agree. `[...]` is any shape.
//   options  How its memory must lie: `unaligned`, `rows` or `strided` (see Memory).
//            `broadcast` takes any shape that broadcasts to the rule's.
//            `host` asks for the CPU's memory. All other tensors must be on one GPU.

namespace opforge::internal {
namespace declaring {

template <typename M>
concept IsMember = std::derived_from<M, Member>;

/// Initializes a member, and adds its parameter to the declaration.
struct Describer {
  Declaration* function;

  template <IsMember M>
  operator M() const {  // NOLINT(google-explicit-constructor)
    M::add_to(*function);
    return M(nullptr);
  }
};

/// Initializes a member with its argument.
struct Binder {
  Argument* argument;

  template <IsMember M>
  operator M() const {  // NOLINT(google-explicit-constructor)
    return M(argument);
  }
};

/// Gives each member `initializer(its index)`, in their order. Braces are elided, so the members of
/// an inner struct count like any others.
template <typename Function>
Function make(const auto& initializer) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
    return Function{initializer(Index)...};
#pragma GCC diagnostic pop
  }(std::make_index_sequence<sizeof(Function) / sizeof(Member)>());
}

}  // namespace declaring

template <typename Function>
Declaration declare(const char* name) {
  using declaring::make;
  Declaration function{.name = name, .run = [](Call& call, Argument* arguments) {
                         make<Function>([&](std::size_t index) {
                           return declaring::Binder{arguments + index};
                         }).run(call);
                       }};
  make<Function>([&](std::size_t /*index*/) { return declaring::Describer{&function}; });
  return function;
}

}  // namespace opforge::internal
