#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

namespace nb = nanobind;

/// Finds parameters in an optimizer's `state`, during one step.
class StateCursor {
 public:
  explicit StateCursor(nb::dict state) : state_(std::move(state)) {}

  [[nodiscard]] const nb::dict& state() const { return state_; }

  /// A tensor's hash is a call into Python. But the state is mostly in the order in which it is
  /// asked for, so the next entry is tried first. Null if the parameter has no state.
  nb::object find(nb::handle param) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    Py_ssize_t next = position_;
    if (PyDict_Next(state_.ptr(), &next, &key, &value) != 0 && key == param.ptr()) {
      position_ = next;
      return nb::borrow(value);
    }
    return nb::borrow(PyDict_GetItem(state_.ptr(), param.ptr()));
  }

 private:
  nb::dict state_;
  Py_ssize_t position_ = 0;
};

}  // namespace opforge::python
