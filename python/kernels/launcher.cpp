#include "python/kernels/launcher.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>

#include "python/kernels/packer.hpp"
#include "python/kernels/settings.hpp"

namespace opforge::python {
namespace {

using detail::Access;
using detail::Slot;
using Slots = std::vector<Slot>;

constexpr const char* needs_extents = "a launch needs the keywords grid and block";

/// A call's lists live on the stack, as far as they fit.
template <typename T>
using List = std::pmr::vector<T>;

struct Argument {
  nb::handle value;
  /// Empty if it was given by position.
  std::string_view keyword;
  std::optional<Array> array;
};

/// What one call was given.
struct Call {
  LaunchSettings settings;
  /// Those by position come first.
  List<Argument> arguments;
  std::vector<std::pair<std::string_view, nb::handle>> template_arguments;
};

/// False unless `name` is among the keywords.
bool read_setting(std::span<const SettingKeyword> keywords, std::string_view name, nb::handle value,
                  LaunchSettings& settings) {
  const auto keyword = std::ranges::find(keywords, name, &SettingKeyword::name);
  if (keyword != keywords.end()) {
    keyword->read(value, settings);
  }
  return keyword != keywords.end();
}

/// As `_Chooser.choose` knows an argument: an array's dtype with a `*`, or a kind of value.
std::string_view kind_of(nb::handle value) {
  if (is_plain_number(value)) {
    return PyLong_CheckExact(value.ptr()) ? "int" : "float";
  }
  if (PyBool_Check(value.ptr())) {
    return "bool";
  }
  if (PyLong_Check(value.ptr()) ||
      (!PyFloat_Check(value.ptr()) && PyIndex_Check(value.ptr()) != 0)) {
    return "int";
  }
  if (PyFloat_Check(value.ptr()) || nb::hasattr(value, "as_integer_ratio")) {
    return "float";
  }
  if (value.is_none()) {
    return "none";
  }
  return is_texture(value) ? "uint64" : "other";
}

std::string signature_of(const Slots& parameters) {
  std::string text;
  for (const Slot& parameter : parameters) {
    text += (text.empty() ? "" : ", ") + parameter.type + (parameter.name.empty() ? "" : " ") +
            parameter.name;
  }
  return "(" + text + ")";
}

/// The argument for each parameter. A keyword that names no parameter may be one of `settings`.
List<const Argument*> in_order(Call& call, const Slots& parameters,
                               std::span<const SettingKeyword> settings) {
  const List<Argument>& arguments = call.arguments;
  const auto refuse_call = [&](const std::string& cause, const char* advice = "") {
    throw nb::type_error((cause + ". It takes " + signature_of(parameters) + advice).c_str());
  };
  List<const Argument*> ordered(parameters.size(), arguments.get_allocator());
  for (std::size_t given = 0; given < arguments.size(); ++given) {
    const std::string_view keyword = arguments[given].keyword;
    const std::size_t index =
        keyword.empty() ? given
                        : std::ranges::find(parameters, keyword, &Slot::name) - parameters.begin();
    if (index >= parameters.size()) {
      if (read_setting(settings, keyword, arguments[given].value, call.settings)) {
        continue;
      }
      refuse_call(keyword.empty()
                      ? "it was given " + std::to_string(arguments.size()) + " arguments"
                      : "it has no parameter '" + std::string(keyword) + "'");
    }
    if (std::exchange(ordered[index], &arguments[given]) != nullptr) {
      refuse_call("'" + std::string(keyword) + "' was given twice");
    }
  }
  if (const std::size_t index = std::ranges::find(ordered, nullptr) - ordered.begin();
      index < ordered.size()) {
    const std::string& name = parameters[index].name;
    refuse_call(
        (name.empty() ? "argument " + std::to_string(index + 1) : "'" + name + "'") + " is missing",
        ". A launch gives every argument, even one that has a default");
  }
  return ordered;
}

/// A kernel's name in Python. Each mix of dtypes and template arguments is resolved once, by a
/// Python function; from then on a launch runs no Python.
class Launcher {
 public:
  /// Tests reserve fewer keywords, to see how a later one is treated.
  Launcher(nb::object choose, std::vector<std::string> template_names,
           std::size_t reserved = reserved_keywords)
      : choose_(std::move(choose)),
        template_names_(std::move(template_names)),
        reserved_(setting_keywords().first(std::min(reserved, reserved_keywords))) {}

  void call(PyObject* positional, PyObject* keywords) {
    std::array<std::byte, 2048> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Call call{.arguments = List<Argument>(&memory)};
    read_call(positional, keywords, call);
    ArrayReader reader(call.settings.stream);
    // PyTorch's stream is the one to use where there is a choice, so its tensors go first.
    for (const bool tensors : {true, false}) {
      for (Argument& argument : call.arguments) {
        if (!argument.array && !is_plain_number(argument.value) &&
            (!tensors || Tensor::is_one(argument.value))) {
          argument.array = reader.read(argument.value);
        }
      }
    }
    Chosen& chosen = choose(call);
    try {
      launch(chosen, call, reader);
    } catch (const nb::builtin_exception& error) {
      throw nb::builtin_exception(
          error.type(),
          ("cannot launch " + Access::name(chosen.kernel) + ": " + error.what()).c_str());
    }
  }

 private:
  struct Chosen {
    Kernel kernel;
    /// For the device of the last launch.
    int device = infer_device;
    const Slots* parameters = nullptr;
    RecordChecker records{};
  };

  void read_call(PyObject* positional, PyObject* keywords, Call& call) const {
    const Py_ssize_t count = PyTuple_Size(positional);
    call.arguments.reserve(count + PyDict_Size(keywords));
    for (Py_ssize_t index = 0; index < count; ++index) {
      call.arguments.push_back({PyTuple_GetItem(positional, index)});
    }
    int extents = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(keywords, &next, &key, &value) != 0;) {
      std::string_view name = "?";
      nb::try_cast(nb::handle(key), name);
      if (read_setting(reserved_, name, value, call.settings)) {
        extents += name == "grid" || name == "block" ? 1 : 0;
      } else if (std::ranges::count(template_names_, name) > 0) {
        call.template_arguments.emplace_back(name, value);
      } else {
        call.arguments.push_back({value, name});
      }
    }
    if (extents != 2) {
      throw nb::type_error(needs_extents);
    }
  }

  Chosen& choose(const Call& call) {
    std::string key;
    for (const auto& [value, keyword, array] : call.arguments) {
      key.append(keyword).push_back(array ? static_cast<char>(array->type.scalar)
                                          : static_cast<char>(0x80 | kind_of(value)[0]));
    }
    for (const auto& [name, value] : call.template_arguments) {
      key.append(name).append("=").append(nb::repr(value).c_str()).append(";");
    }
    if (last_ != nullptr && last_->first == key) {
      return last_->second;
    }
    if (const auto known = chosen_.find(key); known != chosen_.end()) {
      last_ = &*known;
      return known->second;
    }
    nb::list kinds;
    for (const auto& [value, keyword, array] : call.arguments) {
      kinds.append(
          nb::make_tuple(keyword, array ? std::string(Access::name_of(array->type.scalar)) + "*"
                                        : std::string(kind_of(value))));
    }
    nb::dict given;
    for (const auto& [name, value] : call.template_arguments) {
      given[nb::cast(name)] = value;
    }
    return chosen_.try_emplace(key, Chosen{nb::cast<Kernel>(choose_(kinds, given))}).first->second;
  }

  static const Slots& parameters_on(Chosen& chosen, int device) {
    if (chosen.device != device) {
      const Slots* parameters = nullptr;
      {
        const nb::gil_scoped_release released;  // This may compile.
        parameters = &Access::parameters(chosen.kernel, Access::device_for(device, nullptr));
      }
      chosen.parameters = parameters;
      chosen.device = device;
    }
    return *chosen.parameters;
  }

  void launch(Chosen& chosen, Call& call, ArrayReader& reader) const {
    int device = call.settings.config.device;
    for (const auto& [value, keyword, array] : call.arguments) {
      if (device == infer_device && array && array->device != on_host) {
        device = array->device;
      }
    }
    if (device == infer_device) {
      device = Access::device_for(infer_device, reader.given_stream());
    }
    const Slots& parameters = parameters_on(chosen, device);
    const List<const Argument*> ordered =
        in_order(call, parameters, setting_keywords().subspan(reserved_.size()));
    const auto words_of = [](const Slot& slot) { return (slot.size + 7) / 8; };
    std::size_t words = 0;
    for (const Slot& parameter : parameters) {
      words += words_of(parameter);
    }
    // One block holds the address of each value, and then the values.
    List<void*> block(parameters.size() + words, call.arguments.get_allocator());
    Packer packer(reader, chosen.records, call.settings.config.device, call.settings.strided);
    for (std::size_t index = 0, next = parameters.size(); index < parameters.size(); ++index) {
      block[index] = static_cast<void*>(block.data() + next);
      next += words_of(parameters[index]);
      const Packer::Trail trail{parameters[index], index};
      auto* destination = static_cast<std::byte*>(block[index]);
      if (const auto& array = ordered[index]->array) {
        packer.pack(trail, *array, destination);
      } else {
        packer.pack(trail, ordered[index]->value, destination);
      }
    }
    if (packer.device() != infer_device && packer.device() != device) {
      // Its only arrays are within structs, and on another device, whose code may differ.
      call.settings.config.device = packer.device();
      launch(chosen, call, reader);
      return;
    }
    call.settings.config.device = device;
    call.settings.config.stream = reader.stream(device);
    if (reader.given_stream() != nullptr) {
      Access::device_for(device, reader.given_stream());  // Throws if it is another device's.
    }
    {
      const nb::gil_scoped_release released;
      Access::launch(chosen.kernel, call.settings.config,
                     {block.data(), nullptr, parameters.size()});
    }
    for (const nb::handle tensor : packer.writable_tensors()) {
      Version(tensor).bump();
    }
  }

  nb::object choose_;
  std::vector<std::string> template_names_;
  std::span<const SettingKeyword> reserved_;
  /// The GIL guards it. Entries are never removed, so a launch may hold on to one.
  std::unordered_map<std::string, Chosen> chosen_;
  std::pair<const std::string, Chosen>* last_ = nullptr;
};

/// As a method, `__call__` would have its arguments packed and unpacked twice more.
PyObject* call_launcher(PyObject* self, PyObject* positional, PyObject* keywords) {
  try {
    if (!nb::inst_ready(self) || keywords == nullptr) {
      throw nb::type_error(needs_extents);
    }
    nb::inst_ptr<Launcher>(self)->call(positional, keywords);
    return nb::none().release().ptr();
  } catch (...) {
    // A bound function turns it into Python's exception, as for any other call.
    const nb::object raise =
        nb::cpp_function([failure = std::current_exception()] { std::rethrow_exception(failure); });
    return PyObject_CallNoArgs(raise.ptr());
  }
}

}  // namespace

void bind_launcher(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call_launcher)}, {0, nullptr}}};
  nb::class_<Launcher>(module, "Launcher", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, std::vector<std::string>>())
      .def(nb::init<nb::object, std::vector<std::string>, std::size_t>());
}

}  // namespace opforge::python
