#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "builder/inspect/tokens.hpp"

// Splits tokens into declarations by their brackets alone. A parser cannot do that reliably here:
// with the headers of host code missing, it skips unknown stretches to recover from each error.

namespace opforge::internal {

inline constexpr std::size_t nowhere = std::numeric_limits<std::size_t>::max();
inline constexpr int deepest_nesting = 256;

/// A declaration in a namespace or a class.
struct Declaration {
  enum class Kind : std::uint8_t {
    function,
    variable,
    type,   ///< A class or an enum, perhaps with variables or aliases after it.
    alias,  ///< A typedef, a `using`, a namespace's alias or a concept.
    using_directive,
    assertion,
    instantiation,
    unknown,  ///< Such as a macro of a missing header.
  };

  Kind kind = Kind::variable;
  /// Token indexes. The head is `begin` to `body`, which is the opening brace or else `end`.
  std::size_t begin = 0;
  std::size_t body = nowhere;
  std::size_t end = 0;
  /// Of a function, the bracket that opens its parameters.
  std::size_t parameters = nowhere;
  /// The token of its main name.
  std::size_t name_at = nowhere;
  /// Each name that it declares, an enum's values included.
  std::vector<std::string_view> names;
  /// The `A` of `A::name`.
  std::string_view owner;
  /// Its namespaces, as in `outer::inner::`. Those without a name are left out.
  std::string scope;
  /// The class that it is in, as an index.
  std::size_t parent = nowhere;

  bool is_kernel = false;
  /// `__device__`, `__constant__`, `__managed__` or `__shared__`.
  bool on_device = false;
  bool is_shared = false;
  bool is_constexpr = false;
  bool is_const = false;
  bool is_static = false;
  bool is_friend = false;
  bool is_virtual = false;
  bool is_template = false;
  bool is_specialization = false;
  /// An operator, a constructor or a destructor: code may call it without naming it.
  bool is_special = false;
  /// `= default` or `= delete`.
  bool is_defaulted = false;
  /// It is a type with variables after it, or with no name.
  bool has_storage = false;
};

struct Declarations {
  /// A class comes before its members.
  std::vector<Declaration> list;
  /// For each token, the innermost declaration that it is in. A namespace's own tokens are in none.
  std::vector<std::size_t> of_token;
  /// For each bracket, the other of its pair.
  std::vector<std::size_t> partner;
  std::vector<std::string_view> namespaces;
};

/// Throws for brackets that do not pair up, and past `deepest_nesting`.
Declarations split_declarations(const TokenStream& stream);

/// The token after the `>` that closes the `<` at `open`; `nowhere` if none does.
std::size_t after_angles(const TokenStream& stream, const Declarations& declarations,
                         std::size_t open);

}  // namespace opforge::internal
