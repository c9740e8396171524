#include "python/kernels/call.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

namespace opforge::python {
namespace {

using detail::Access;
using detail::Slot;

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

}  // namespace

const Slots& KnownKernel::parameters_on(int wanted) {
  if (device != wanted) {
    const Slots* found = nullptr;
    {
      const nb::gil_scoped_release released;
      found = &Access::parameters(kernel, Access::device_for(wanted, nullptr));
    }
    parameters = found;
    device = wanted;
  }
  return *parameters;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): `stack_` is raw memory.
KernelCall::KernelCall(PyObject* positional, PyObject* keywords,
                       std::span<const SettingKeyword> reserved, const Strings& template_names) {
  read(positional, keywords, reserved, template_names);
  reader_ = ArrayReader(settings_.stream);
  // PyTorch's stream is the one to use where there is a choice, so its tensors go first.
  for (const bool tensors : {true, false}) {
    for (Argument& argument : arguments_) {
      if (!argument.array && !is_plain_number(argument.value) &&
          (!tensors || Tensor::is_one(argument.value))) {
        argument.array = reader_.read(argument.value);
      }
    }
  }
}

void KernelCall::read(PyObject* positional, PyObject* keywords,
                      std::span<const SettingKeyword> reserved, const Strings& template_names) {
  const Py_ssize_t count = PyTuple_Size(positional);
  arguments_.reserve(count + (keywords == nullptr ? 0 : PyDict_Size(keywords)));
  for (Py_ssize_t index = 0; index < count; ++index) {
    arguments_.push_back({PyTuple_GetItem(positional, index)});
  }
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0;
       keywords != nullptr && PyDict_Next(keywords, &next, &key, &value) != 0;) {
    std::string_view name = "?";
    nb::try_cast(nb::handle(key), name);
    if (read_setting(reserved, name, value, settings_)) {
      extents_ += name == "grid" || name == "block" ? 1 : 0;
    } else if (std::ranges::count(template_names, name) > 0) {
      template_arguments_.emplace_back(name, value);
    } else {
      arguments_.push_back({value, name});
    }
  }
}

std::string KernelCall::kinds() const {
  std::string text;
  for (const auto& [value, keyword, array] : arguments_) {
    text.append(keyword).push_back(array ? static_cast<char>(array->type.scalar)
                                         : static_cast<char>(0x80 | kind_of(value)[0]));
  }
  for (const auto& [name, value] : template_arguments_) {
    text.append(name).append("=").append(nb::repr(value).c_str()).append(";");
  }
  return text;
}

nb::object KernelCall::ask(nb::handle choose) const {
  nb::list kinds;
  for (const auto& [value, keyword, array] : arguments_) {
    kinds.append(
        nb::make_tuple(keyword, array ? std::string(Access::name_of(array->type.scalar)) + "*"
                                      : std::string(kind_of(value))));
  }
  nb::dict given;
  for (const auto& [name, value] : template_arguments_) {
    given[nb::cast(name)] = value;
  }
  return choose(kinds, given);
}

int KernelCall::device() const {
  int device = settings_.config.device;
  for (const auto& [value, keyword, array] : arguments_) {
    if (device == infer_device && array && array->device != on_host) {
      device = array->device;
    }
  }
  return device == infer_device ? Access::device_for(infer_device, reader_.given_stream()) : device;
}

KernelCall::Ordered KernelCall::in_order(const Slots& parameters,
                                         std::span<const SettingKeyword> later) {
  const auto refuse_call = [&](const std::string& cause, const char* advice = "") {
    throw nb::type_error((cause + ". It takes " + signature_of(parameters) + advice).c_str());
  };
  Ordered ordered(parameters.size(), &memory_);
  for (std::size_t given = 0; given < arguments_.size(); ++given) {
    const std::string_view keyword = arguments_[given].keyword;
    const std::size_t index =
        keyword.empty() ? given
                        : std::ranges::find(parameters, keyword, &Slot::name) - parameters.begin();
    if (index >= parameters.size()) {
      if (read_setting(later, keyword, arguments_[given].value, settings_)) {
        continue;
      }
      refuse_call(keyword.empty()
                      ? "it was given " + std::to_string(arguments_.size()) + " arguments"
                      : "it has no parameter '" + std::string(keyword) + "'");
    }
    if (std::exchange(ordered[index], &arguments_[given]) != nullptr) {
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

KernelCall::List<void*> KernelCall::pack(Packer& packer, const Slots& parameters,
                                         const Ordered& ordered) {
  const auto words_of = [](const Slot& slot) { return (slot.size + 7) / 8; };
  std::size_t words = 0;
  for (const Slot& parameter : parameters) {
    words += words_of(parameter);
  }
  List<void*> block(parameters.size() + words, ordered.get_allocator());
  for (std::size_t index = 0, next = parameters.size(); index < parameters.size(); ++index) {
    block[index] = static_cast<void*>(block.data() + next);
    next += words_of(parameters[index]);
    const Packer::Trail trail{parameters[index], index};
    auto* destination = static_cast<std::byte*>(block[index]);
    if (const auto& array = ordered.at(index)->array) {
      packer.pack(trail, *array, destination);
    } else {
      packer.pack(trail, ordered[index]->value, destination);
    }
  }
  return block;
}

Stream KernelCall::stream_on(int device) {
  if (reader_.given_stream() != nullptr) {
    Access::device_for(device, reader_.given_stream());
  }
  return reader_.stream(device);
}

bool KernelCall::launch(KnownKernel& known, const Ordered& ordered, int device) {
  const Slots& parameters = known.parameters_on(device);
  Packer packer(reader_, known.records, settings_.config.device, settings_.strided);
  const List<void*> block = pack(packer, parameters, ordered);
  if (packer.device() != infer_device && packer.device() != device) {
    settings_.config.device = packer.device();
    return false;
  }
  settings_.config.device = device;
  settings_.config.stream = stream_on(device);
  {
    const nb::gil_scoped_release released;
    Access::launch(known.kernel, settings_.config, {block.data(), nullptr, ordered.size()});
  }
  for (const nb::handle tensor : packer.writable_tensors()) {
    Version(tensor).bump();
  }
  return true;
}

void refuse_launch(const std::string& kernel, const nb::builtin_exception& error) {
  throw nb::builtin_exception(error.type(),
                              ("cannot launch " + kernel + ": " + error.what()).c_str());
}

PyObject* raise_current_exception() {
  // A bound function turns it into Python's exception, as for any other call.
  const nb::object raise =
      nb::cpp_function([failure = std::current_exception()] { std::rethrow_exception(failure); });
  return PyObject_CallNoArgs(raise.ptr());
}

}  // namespace opforge::python
