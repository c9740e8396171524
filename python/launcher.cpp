#include "python/launcher.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "python/packer.hpp"

namespace opforge::python {
namespace {

using detail::Access;
using detail::Slot;
using Slots = std::vector<Slot>;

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
  std::vector<Argument> arguments;
  std::vector<std::pair<std::string_view, nb::handle>> template_arguments;
};

std::int64_t integer_of(nb::handle value, std::string_view name) {
  std::int64_t number = 0;
  if (PyFloat_Check(value.ptr()) || !nb::try_cast(value, number)) {
    throw nb::type_error(
        (std::string(name) + " takes integers, and was given " + nb::repr(value).c_str()).c_str());
  }
  return number;
}

Dim3 extent_of(nb::handle value, std::string_view name) {
  if (!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value)) {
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
  return value.is_none() ? "none" : "other";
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
std::vector<const Argument*> in_order(const std::vector<Argument>& arguments,
                                      const Slots& parameters) {
  const auto refuse_call = [&](const std::string& cause) {
    throw nb::type_error((cause + ". It takes " + signature_of(parameters)).c_str());
  };
  std::vector<const Argument*> ordered(parameters.size());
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
    refuse_call((name.empty() ? "argument " + std::to_string(index + 1) : "'" + name + "'") +
                " is missing");
  }
  return ordered;
}

/// A kernel's name in Python. Each mix of dtypes and template arguments is resolved once, by a
/// Python function; from then on a launch runs no Python.
class Launcher {
 public:
  Launcher(nb::object choose, std::vector<std::string> template_names)
      : choose_(std::move(choose)), template_names_(std::move(template_names)) {}

  void call(const nb::args& positional, const nb::kwargs& keywords) {
    Call call = read_call(positional, keywords);
    ArrayReader reader(call.stream);
    // PyTorch's stream is the one to use where there is a choice, so its tensors go first.
    for (const bool tensors : {true, false}) {
      for (Argument& argument : call.arguments) {
        if (!argument.array && (!tensors || Tensor::is_one(argument.value))) {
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
  };

  [[nodiscard]] Call read_call(const nb::args& positional, const nb::kwargs& keywords) const {
    Call call;
    call.arguments.reserve(positional.size() + keywords.size());
    for (const nb::handle value : positional) {
      call.arguments.push_back({value});
    }
    int extents = 0;
    for (const auto [key, value] : keywords) {
      const auto name = nb::cast<std::string_view>(key);
      if (read_option(name, value, call)) {
        extents += name == "grid" || name == "block" ? 1 : 0;
      } else if (std::ranges::count(template_names_, name) > 0) {
        call.template_arguments.emplace_back(name, value);
      } else {
        call.arguments.push_back({value, name});
      }
    }
    if (extents != 2) {
      throw nb::type_error("a launch needs the keywords grid and block");
    }
    return call;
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
    if (const auto known = chosen_.find(key); known != chosen_.end()) {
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
    const auto on_gpu = std::ranges::find_if(call.arguments, [](const Argument& argument) {
      return argument.array && argument.array->device != on_host;
    });
    int device = call.config.device;
    if (device == infer_device) {
      device = on_gpu != call.arguments.end()
                   ? on_gpu->array->device
                   : Access::device_for(infer_device, reader.given_stream());
    }
    const Slots& parameters = parameters_on(chosen, device);
    const std::vector<const Argument*> ordered = in_order(call.arguments, parameters);
    const auto words_of = [](const Slot& slot) { return (slot.size + 7) / 8; };
    std::size_t words = 0;
    for (const Slot& parameter : parameters) {
      words += words_of(parameter);
    }
    // One block holds the address of each value, and then the values.
    std::vector<void*> block(parameters.size() + words);
    Packer packer(reader, call.config.device, call.strided);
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
    const nb::gil_scoped_release released;
    Access::launch(chosen.kernel, call.config, {block.data(), nullptr, parameters.size()});
  }

  nb::object choose_;
  std::vector<std::string> template_names_;
  /// The GIL guards it. Entries are never removed, so a launch may hold on to one.
  std::unordered_map<std::string, Chosen> chosen_;
};

}  // namespace

void bind_launcher(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<nb::object, std::vector<std::string>>())
      .def("__call__", &Launcher::call);
}

}  // namespace opforge::python
