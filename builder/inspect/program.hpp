#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "builder/inspect/declarations.hpp"

// Works out which declarations device code needs. It goes by names, not by what they resolve to:
// that holds inside templates and unexpanded macros too, and errs only towards keeping more.

namespace opforge::internal {

using Names = std::unordered_set<std::string_view>;

struct Reached {
  /// By declaration.
  std::vector<bool> kept;
  /// The names that those use, other than after a dot or an arrow.
  Names named;
  /// Of them, the ones that the source does not declare outside a class or a function.
  Names undeclared;
  /// Each `name` of a `std::name` in them; with `using namespace std`, every undeclared name too.
  Names of_std;
  /// The same for PyTorch's namespaces.
  Names of_torch;
  /// Each `name` of a `name::` or `namespace alias = name` in them.
  Names qualifiers;
  /// Each `name` of a `using namespace name` in them.
  Names opened;
};

/// A source's declarations, indexed by name.
class Program {
 public:
  enum class Depth : std::uint8_t {
    code,
    /// Keeps every device function of a class too, for code that is not read here.
    classes,
    /// Leaves out the bodies of functions that are not constexpr.
    signatures,
  };

  /// `folders` is as for `preprocess`.
  explicit Program(const Inspection& inspection, const Paths& folders = {});

  [[nodiscard]] const TokenStream& stream() const { return stream_; }
  [[nodiscard]] const Declarations& declarations() const { return declarations_; }
  [[nodiscard]] const Declaration& operator[](std::size_t index) const {
    return declarations_.list[index];
  }

  /// Every declaration of a kernel, and of a variable in device memory, in order.
  [[nodiscard]] std::vector<std::size_t> kernels() const;
  [[nodiscard]] std::vector<std::size_t> device_variables() const;
  /// By function, the names of its static variables that a kernel may change.
  [[nodiscard]] const std::multimap<std::size_t, std::string_view>& statics() const {
    return statics_;
  }
  [[nodiscard]] std::string qualified_name(std::size_t index) const;

  /// Whether a function that is no kernel has this kernel's name, which then does not identify it.
  [[nodiscard]] bool shares_name(std::size_t kernel) const;
  /// Only in that one declaration.
  void rename(std::size_t index, std::string_view suffix);

  /// What `roots` need, and what the names in `expression` do.
  [[nodiscard]] Reached reach(const std::vector<std::size_t>& roots, Depth depth,
                              std::string_view expression = {}) const;

 private:
  class Walk;

  /// Fills in `unqualified_` and `unevaluated_`.
  void index_uses();
  /// Mends what only the declarations before it can tell about one.
  void correct(std::size_t index);
  void classify(std::size_t index);
  [[nodiscard]] bool was_declared_for_device(std::size_t index) const;
  void leave_defaults_to_host(const Declaration& function);
  [[nodiscard]] bool needs_host(std::size_t begin, std::size_t end) const;
  void keep_statics(std::size_t function);
  void allow_missing_body(const Declaration& function);
  void move_attributes(const Declaration& type);
  void respell_gnu_attributes();
  void respell_gnu_keywords();
  void respell(std::size_t token, const std::string& text);
  /// Whether every class of this name is one of the `host_classes_`.
  [[nodiscard]] bool is_host_class(std::string_view name) const;

  /// Whether these tokens name something of a library that device code cannot have.
  [[nodiscard]] bool is_foreign(std::size_t begin, std::size_t end) const;
  [[nodiscard]] bool is_foreign_name(std::size_t at) const;
  [[nodiscard]] bool is_foreign_namespace(std::string_view name) const;
  /// Whether each name in it is of a type or a constant.
  [[nodiscard]] bool is_constant(const Declaration& declaration) const;
  [[nodiscard]] static bool is_data_member(const Declaration& declaration);

  TokenStream stream_;
  Declarations declarations_;
  /// Those outside classes.
  std::unordered_multimap<std::string_view, std::size_t> by_name_;
  /// The `const` variables whose values a compiler knows.
  std::set<std::size_t> constants_;
  std::multimap<std::size_t, std::string_view> statics_;
  Names namespaces_;
  Names classes_;
  std::unordered_multimap<std::string_view, std::size_t> definitions_;
  /// Of those classes, the ones with a foreign data member or base.
  std::set<std::size_t> host_classes_;
  /// Names that stand anywhere without a `::` after them, which no missing namespace does.
  Names unqualified_;
  /// Names that are called within a `decltype` or a `sizeof`, where no body is needed.
  Names unevaluated_;
};

}  // namespace opforge::internal
