#include "python/kernels/launcher.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>

#include "python/kernels/packer.hpp"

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
  Launch config;
  nb::handle stream = Py_None;
  bool strided = false;
  /// Those by position come first.
  List<Argument> arguments;
  std::vector<std::pair<std::string_view, nb::handle>> template_arguments;
};

std::int64_t integer_of(nb::handle value, std::string_view name) {
  std::int64_t number = 0;
  if (!nb::try_cast(value, number, /*convert=*/false) &&
      (PyIndex_Check(value.ptr()) == 0 || !nb::try_cast(value, number))) {
    throw nb::type_error(
        (std::string(name) + " takes integers, and was given " + nb::repr(value).c_str()).c_str());
  }
  return number;
}

Dim3 extent_of(nb::handle value, std::string_view name) {
  if (is_plain_number(value) ||
      (!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value))) {
    return integer_of(value, name);
  }
  std::array<std::int64_t, 3> sizes = {1, 1, 1};
  const std::size_t count = nb::len(value);
  if (count == 0 || count > sizes.size()) {
    throw nb::value_error((std::string(name) + " takes one to three integers").c_str());
  }
  for (std::size_t axis = 0; axis < count; ++axis) {
    sizes[axis] = integer_of(value[axis], name);
  }
  return {sizes[0], sizes[1], sizes[2]};
}

/// False unless `name` is one of the launch's own keywords.
bool read_option(std::string_view name, nb::handle value, Call& call) {
  Launch& config = call.config;
  if (name == "grid" || name == "block") {
    (name == "grid" ? config.grid : config.block) = extent_of(value, name);
  } else if (name == "cluster") {
    config.cluster = value.is_none() ? Dim3() : extent_of(value, name);
  } else if (name == "shared_bytes") {
    const std::int64_t bytes = integer_of(value, name);
    if (bytes < 0) {
      throw nb::value_error("shared_bytes cannot be negative");
    }
    config.shared_bytes = bytes;
  } else if (name == "stream") {
    call.stream = value;
  } else if (name == "device") {
    config.device = device_of(value);
  } else if (name == "cooperative" || name == "strided") {
    (name == "strided" ? call.strided : config.cooperative) = static_cast<bool>(nb::bool_(value));
  } else {
    return false;
  }
  return true;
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

/// The argument for each parameter.
List<const Argument*> in_order(const List<Argument>& arguments, const Slots& parameters) {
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
  Launcher(nb::object choose, std::vector<std::string> template_names)
      : choose_(std::move(choose)), template_names_(std::move(template_names)) {}

  void call(PyObject* positional, PyObject* keywords) {
    std::array<std::byte, 2048> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Call call{.arguments = List<Argument>(&memory)};
    read_call(positional, keywords, call);
    ArrayReader reader(call.stream);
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
      if (read_option(name, value, call)) {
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

  static void launch(Chosen& chosen, Call& call, ArrayReader& reader) {
    int device = call.config.device;
    for (const auto& [value, keyword, array] : call.arguments) {
      if (device == infer_device && array && array->device != on_host) {
        device = array->device;
      }
    }
    if (device == infer_device) {
      device = Access::device_for(infer_device, reader.given_stream());
    }
    const Slots& parameters = parameters_on(chosen, device);
    const List<const Argument*> ordered = in_order(call.arguments, parameters);
    const auto words_of = [](const Slot& slot) { return (slot.size + 7) / 8; };
    std::size_t words = 0;
    for (const Slot& parameter : parameters) {
      words += words_of(parameter);
    }
    // One block holds the address of each value, and then the values.
    List<void*> block(parameters.size() + words, call.arguments.get_allocator());
    Packer packer(reader, chosen.records, call.config.device, call.strided);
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
      call.config.device = packer.device();
      launch(chosen, call, reader);
      return;
    }
    call.config.device = device;
    call.config.stream = reader.stream(device);
    if (reader.given_stream() != nullptr) {
      Access::device_for(device, reader.given_stream());  // Throws if it is another device's.
    }
    {
      const nb::gil_scoped_release released;
      Access::launch(chosen.kernel, call.config, {block.data(), nullptr, parameters.size()});
    }
    for (const nb::handle tensor : packer.writable_tensors()) {
      Version(tensor).bump();
    }
  }

  nb::object choose_;
  std::vector<std::string> template_names_;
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
      .def(nb::init<nb::object, std::vector<std::string>>());
}

}  // namespace opforge::python
