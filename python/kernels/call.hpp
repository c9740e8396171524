#pragma once

#include <array>
#include <memory_resource>
#include <unordered_map>

#include "python/kernels/packer.hpp"
#include "python/kernels/settings.hpp"

namespace opforge::python {

using Slots = std::vector<detail::Slot>;
using Strings = std::vector<std::string>;

/// A kernel that has been launched from Python before. The GIL guards it.
struct KnownKernel {
  Kernel kernel;
  /// For the device of the last launch.
  int device = infer_device;
  const Slots* parameters = nullptr;
  RecordChecker records{};

  /// This may compile.
  const Slots& parameters_on(int wanted);
};

/// What one Python call of a kernel was given.
class KernelCall {
 public:
  /// Its lists live on the stack, as far as they fit.
  template <typename T>
  using List = std::pmr::vector<T>;

  struct Argument {
    nb::handle value;
    /// Empty if it was given by position.
    std::string_view keyword;
    std::optional<Array> array;
  };
  /// The argument for each parameter.
  using Ordered = List<const Argument*>;

  /// `keywords` may be null. Those among `reserved` are settings.
  KernelCall(PyObject* positional, PyObject* keywords, std::span<const SettingKeyword> reserved,
             const Strings& template_names);

  LaunchSettings& settings() { return settings_; }
  ArrayReader& reader() { return reader_; }
  [[nodiscard]] bool has_grid_and_block() const { return extents_ == 2; }

  /// Calls that differ only in their arguments' values have the same.
  [[nodiscard]] std::string kinds() const;
  /// Calls a function like `Chooser.choose`.
  [[nodiscard]] nb::object ask(nb::handle choose) const;

  /// As far as the settings and the arrays tell, without those within structs.
  [[nodiscard]] int device() const;
  /// A keyword that names no parameter may be one of `later`.
  Ordered in_order(const Slots& parameters, std::span<const SettingKeyword> later);

  /// The address of each value, and then the values.
  static List<void*> pack(Packer& packer, const Slots& parameters, const Ordered& ordered);
  /// Throws if the stream that was given is another device's.
  Stream stream_on(int device);
  /// Launches nothing and returns false if the arrays turn out to be on another device, whose code
  /// may differ. The settings then name that one.
  bool launch(KnownKernel& known, const Ordered& ordered, int device);

 private:
  void read(PyObject* positional, PyObject* keywords, std::span<const SettingKeyword> reserved,
            const Strings& template_names);

  std::array<std::byte, 2048> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  LaunchSettings settings_;
  int extents_ = 0;
  /// Those by position come first.
  List<Argument> arguments_{&memory_};
  std::vector<std::pair<std::string_view, nb::handle>> template_arguments_;
  ArrayReader reader_;
};

/// What Python chose for each mix of dtypes and template arguments, so that it is asked only once.
/// The GIL guards it. Entries are never removed, so a launch may hold on to one.
template <typename Chosen>
class Dispatch {
 public:
  explicit Dispatch(nb::object choose) : choose_(std::move(choose)) {}

  /// `make` turns Python's answer into a Chosen.
  Chosen& of(const KernelCall& call, const auto& make) {
    const std::string kinds = call.kinds();
    if (last_ == nullptr || last_->first != kinds) {
      const auto known = chosen_.find(kinds);
      last_ =
          &*(known != chosen_.end() ? known
                                    : chosen_.try_emplace(kinds, make(call.ask(choose_))).first);
    }
    return last_->second;
  }

 private:
  nb::object choose_;
  std::unordered_map<std::string, Chosen> chosen_;
  std::pair<const std::string, Chosen>* last_ = nullptr;
};

/// The same error, after "cannot launch <kernel>".
[[noreturn]] void refuse_launch(const std::string& kernel, const nb::builtin_exception& error);

/// For a handler in a slot of a type. Sets Python's error from the exception, and returns null.
PyObject* raise_current_exception();

/// Makes a bound class callable. As a method, `__call__` would have its arguments packed and
/// unpacked twice more.
template <typename Callable>
nb::type_slots call_slot() {
  constexpr ternaryfunc call = [](PyObject* self, PyObject* positional, PyObject* keywords) {
    try {
      if (!nb::inst_ready(self)) {
        throw nb::type_error("the kernel was not initialized");
      }
      nb::inst_ptr<Callable>(self)->call(positional, keywords);
      return nb::none().release().ptr();
    } catch (...) {
      return raise_current_exception();
    }
  };
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call)}, {0, nullptr}}};
  return {slots.data()};
}

}  // namespace opforge::python
