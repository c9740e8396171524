#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "python/kernels/launcher.hpp"
#include "python/kernels/packer.hpp"

namespace opforge::python {
namespace {

using detail::Access;
using detail::Slot;
using Strings = std::vector<std::string>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

LoadOptions options_of(const Strings& include_folders, Strings defines, Strings options) {
  return {{include_folders.begin(), include_folders.end()}, std::move(defines), std::move(options)};
}

/// Raises unless the array may be copied to or from the variable as it is.
void check_array(const Slot& variable, const Array& array, bool is_written_to) {
  const Packer::Trail trail{variable};
  if (!variable.is_pointer && !Access::holds_elements_of(variable, array.type)) {
    refuse(trail, {.reason = "is " + variable.type + ", and the array is of " +
                             std::string(Access::name_of(array.type.scalar))});
  }
  if (array.is_lazy) {
    refuse(trail, {true, std::string("was given a tensor that ") + lazy_tensor_reason});
  }
  if (!array.contiguous || (is_written_to && array.type.is_const)) {
    refuse(trail, {true, is_written_to ? "needs a contiguous array that can be written to"
                                       : "needs a contiguous array"});
  }
}

int device_for(const Array& array, int device) {
  return device == infer_device && array.device != on_host ? array.device : device;
}

void write(const Op& op, const std::string& name, nb::handle value, nb::handle where) {
  const Slot variable = Access::variable(op, name);
  const int device = device_of(where);
  ArrayReader reader;
  // For a variable that is a pointer, an array is what it shall point to.
  if (const auto array = variable.is_pointer ? std::nullopt : reader.read(value, name.c_str())) {
    check_array(variable, *array, /*is_written_to=*/false);
    const nb::gil_scoped_release released;
    op.write(name, array->data, array->bytes, device_for(*array, device));
    return;
  }
  if (variable.size == 0) {
    refuse({variable}, {.reason = "has a type that is not known here, so pass an array"});
  }
  std::vector<std::byte> bytes(variable.size);
  RecordChecker records;
  Packer packer(reader, records, device, /*strided=*/false);
  packer.pack({variable}, value, bytes.data());
  const nb::gil_scoped_release released;
  op.write(name, bytes.data(), bytes.size(), packer.device());
}

void read(const Op& op, const std::string& name, nb::handle out, nb::handle where) {
  const Slot variable = Access::variable(op, name);
  const int device = device_of(where);
  ArrayReader reader;
  const auto array = reader.read(out, "out");
  if (!array) {
    throw nb::type_error("out must be an array");
  }
  check_array(variable, *array, /*is_written_to=*/true);
  {
    const nb::gil_scoped_release released;
    op.read(name, array->data, array->bytes, device_for(*array, device));
  }
  if (array->tensor.is_valid()) {
    Version(array->tensor).bump();
  }
}

nb::dict prepare(const Kernel& kernel, nb::handle where) {
  const int device = device_of(where);
  const KernelInfo info = [&] {
    const nb::gil_scoped_release released;
    return kernel.prepare(device);
  }();
  nb::list parameters;
  for (const auto& [name, type] : info.parameters) {
    nb::dict parameter;
    parameter["name"] = name;
    parameter["type"] = type;
    parameters.append(parameter);
  }
  nb::dict result;
  result["target"] = info.target;
  result["max_threads"] = info.max_threads;
  result["registers"] = info.registers;
  result["spill_bytes"] = info.spill_bytes;
  result["params"] = parameters;
  return result;
}

std::string text_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

Strings texts_of(const std::vector<nb::bytes>& list) {
  Strings texts;
  std::ranges::transform(list, std::back_inserter(texts), text_of);
  return texts;
}

// Paths and sources arrive as bytes, since they need not be UTF-8.
Op load(const nb::bytes& path, const std::vector<nb::bytes>& include_folders, Strings defines,
        Strings options) {
  const LoadOptions all =
      options_of(texts_of(include_folders), std::move(defines), std::move(options));
  const std::string text = text_of(path);
  const nb::gil_scoped_release released;
  return Builder().load(text, all);
}

Op compile(const std::string& name, const nb::bytes& text,
           const std::map<std::string, nb::bytes>& headers,
           const std::vector<nb::bytes>& include_folders, Strings defines, Strings options) {
  const LoadOptions all =
      options_of(texts_of(include_folders), std::move(defines), std::move(options));
  Source source{name, text_of(text)};
  for (const auto& [header, content] : headers) {
    source.headers[header] = text_of(content);
  }
  const nb::gil_scoped_release released;
  return Builder().compile(source, all);
}

}  // namespace

void bind_op(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def("prepare", prepare, nb::arg("device").none())
      .def(
          "handle",
          [](const Kernel& kernel, nb::handle where) {
            const int device = device_of(where);
            const nb::gil_scoped_release released;
            return std::bit_cast<std::uintptr_t>(kernel.handle(device));
          },
          nb::arg("device").none());
  nb::class_<Op>(module, "Op")
      .def("name", [](const Op& op) { return nb::bytes(op.name().c_str()); })
      .def("variants", &Op::variants, WithoutGil())
      .def("outline", Access::outline, WithoutGil())
      .def("is_file", Access::is_file)
      .def("has_manifest", Access::has_manifest)
      .def(
          "kernel", [](const Op& op, const std::string& name) { return op.kernel(name); },
          WithoutGil())
      .def("write", write, nb::arg("name"), nb::arg("value").none(), nb::arg("device").none())
      .def("read", read, nb::arg("name"), nb::arg("out").none(), nb::arg("device").none());
  module.def("builtin_meant_by", [](const nb::bytes& name_or_path) {
    return Access::builtin_meant_by(text_of(name_or_path));
  });
  module.def("load", load);
  module.def("compile", compile);
}

}  // namespace opforge::python
