#pragma once

#include <initializer_list>

#include "ops/call/parameters.hpp"
#include "support/error.hpp"

namespace opforge::internal {

class Session;

/// Such as `[2, 3]`.
std::string text_of(Sizes sizes);

/// One call of a declared function. When the function starts, its arguments have passed their
/// rules, they lie as the kernels need, and the results whose shapes are declared exist.
class Call {
 public:
  /// `arguments` has one for each parameter, and gets the results.
  static void make(const Declaration& function, Framework& framework,
                   std::span<Argument> arguments);

  /// In a dry call sizes may be symbols, and nothing is launched.
  [[nodiscard]] bool is_dry() const { return framework_.is_dry(); }
  [[nodiscard]] int device() const { return lead_->device; }
  /// Inside `launch`, the caller's stream on that device.
  [[nodiscard]] Stream stream() const { return stream_; }

  template <typename... Args>
  [[noreturn]] static void refuse(fmt::format_string<const Args&...> pattern,
                                  const Args&... arguments) {
    fail(ErrorCode::invalid_argument, pattern, arguments...);
  }
  [[noreturn]] void refuse_type(const std::string& message) const;
  /// For shapes that no rule can spell. A tensor that is broadcast must be declared `strided`.
  static void require_shape(const TensorMember& tensor, Sizes sizes);
  static void require_shape(const TensorMember& tensor, std::initializer_list<Size> sizes) {
    require_shape(tensor, Sizes(sizes.begin(), sizes.size()));
  }
  void broadcast(const TensorMember& tensor, std::initializer_list<Size> sizes) const;

  struct Allocation {
    /// Needed if the result's rule is `float`.
    std::optional<DType> dtype;
    bool zeroed;
  };
  void allocate(const TensorMember& result, Sizes sizes, const Allocation& how = {}) const;
  void allocate(const TensorMember& result, std::initializer_list<Size> sizes,
                const Allocation& how = {}) const {
    allocate(result, Sizes(sizes.begin(), sizes.size()), how);
  }
  /// Memory on the GPU for this call's kernels, aligned to 256 bytes. Null for no bytes.
  [[nodiscard]] void* workspace(Size bytes) const;

  /// Calls `work()`, while the caller's other threads run. It may read the members, but must not
  /// allocate through the call. A dry call skips it.
  void run(const auto& work) {
    if (!is_dry()) {
      run_erased(std::cref(work));
    }
  }
  /// The same with `work(launcher)`. The process has one of each launcher, made from a Session.
  template <typename Launcher>
  void launch(const auto& work) {
    run([&] { work(launcher<Launcher>()); });
  }
  /// Says that the kernels have used an argument that is declared `In` as scratch memory.
  void mark_written(const TensorMember& tensor) const;

 private:
  Call(const Declaration& function, Framework& framework, std::span<Argument> arguments)
      : function_(function), framework_(framework), arguments_(arguments) {}

  /// It is never destroyed, since a daemon thread may be in it at exit.
  template <typename Launcher>
  static const Launcher& launcher() {
    static const auto* const instance = new Launcher(*new_session());
    return *instance;
  }
  static std::shared_ptr<Session> new_session();

  void prepare();
  void run_erased(const std::function<void()>& work);

  const Declaration& function_;
  Framework& framework_;
  std::span<Argument> arguments_;
  /// The first tensor on a GPU, and the first of the type `T`.
  const View* lead_ = nullptr;
  Element shared_type_ = Element::other;
  Stream stream_ = nullptr;
};

}  // namespace opforge::internal
