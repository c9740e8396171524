#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "python/decoder.hpp"
#include "python/extensions.hpp"
#include "python/functions/binding.hpp"
#include "python/interruption.hpp"
#include "python/kernels/launcher.hpp"
#include "python/optimizers/batch.hpp"
#include "python/storage_hold.hpp"

namespace nb = nanobind;

namespace {

/// Bad input is a ValueError, and every other failure a RuntimeError.
void translate_bad_input(const std::exception_ptr& failure, void* /*unused*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const opforge::Error& error) {
    // A compiler's log quotes the source, which need not be UTF-8.
    const std::string text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    const bool is_input = error.code() == opforge::ErrorCode::invalid_argument;
    PyErr_SetObject(is_input ? PyExc_ValueError : PyExc_RuntimeError, message.ptr());
  }
}

/// YAML makes a number or a list of an arch list, and the text of either is one again.
std::string report_json(nb::handle arch) {
  const auto list = nb::cast<std::string>(nb::str(arch));
  const nb::gil_scoped_release released;
  return opforge::Builder().report_json(list);
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT: the macro is nanobind's.
  // What is alive at exit, in a traceback or a daemon thread, is no leak to tell users of.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_bad_input);
  opforge::python::let_signals_interrupt();
  module.def("version", opforge::version);
  module.def("report_json", report_json);
  module.def(
      "obstacle", [](const std::string& op) { return opforge::Builder().obstacle(op); },
      nb::call_guard<nb::gil_scoped_release>());
  opforge::python::bind_op(module);
  opforge::python::bind_launcher(module);
  opforge::python::bind_tuned_launcher(module);
  opforge::python::bind_batch(module);
  opforge::python::bind_adam(module);
  opforge::python::bind_lamb(module);
  opforge::python::bind_adagrad(module);
  opforge::python::bind_lion(module);
  opforge::python::bind_functions(module);
  opforge::python::bind_decoder(module);
  opforge::python::bind_extensions(module);
  opforge::python::bind_storage_hold(module);
  module.def("bump_version", [](nb::handle tensor) { opforge::python::Version(tensor).bump(); });
}
