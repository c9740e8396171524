#include "python/functions/values.hpp"

namespace opforge::python {
namespace {

using internal::Parameter;

[[noreturn]] void refuse_type(const Parameter& parameter, const char* wanted, nb::handle value) {
  PyErr_Clear();
  const nb::str message = nb::str("{} must be {}, not {.__name__}")
                              .format(parameter.name.c_str(), wanted, value.type());
  throw nb::type_error(message.c_str());
}

std::int64_t integer_in(nb::handle value, const Parameter& parameter) {
  const nb::object exact = nb::steal(PyNumber_Index(value.ptr()));
  if (!exact.is_valid()) {
    refuse_type(parameter, "an integer", value);
  }
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(exact.ptr(), &overflow);
  if (overflow == 0 && number >= parameter.least && number <= parameter.most) {
    return number;
  }
  const bool is_over = overflow > 0 || number > parameter.most;
  const nb::str message = nb::str("{} is {}, and must be at {} {}")
                              .format(parameter.name.c_str(), exact, is_over ? "most" : "least",
                                      is_over ? parameter.most : parameter.least);
  throw nb::value_error(message.c_str());
}

std::span<const std::int64_t> integers_in(nb::handle value, const Parameter& parameter,
                                          TorchFramework& framework) {
  if (PySequence_Check(value.ptr()) == 0) {
    refuse_type(parameter, "a sequence of integers", value);
  }
  const std::span numbers = internal::room_for<std::int64_t>(nb::len(value), framework);
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    numbers[index] = integer_in(nb::object(value[index]), parameter);
  }
  return numbers;
}

double real_in(nb::handle value, const Parameter& parameter) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    refuse_type(parameter, "a number", value);
  }
  return number;
}

std::string_view text_in(nb::handle value, const Parameter& parameter) {
  if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) {
    refuse_type(parameter, "text", value);
  }
  return {text, static_cast<std::size_t>(size)};
}

std::int64_t float_type_in(nb::handle value, const Parameter& parameter) {
  const Tensor::Element element = element_of(value);
  if (element > Tensor::Element::bf16) {
    refuse_type(parameter, "torch.float32, torch.float16 or torch.bfloat16", value);
  }
  return static_cast<std::int64_t>(element);
}

std::shared_ptr<void> object_in(nb::handle value, const Parameter& parameter) {
  const Handle* handle = nb::isinstance<Handle>(value) ? nb::inst_ptr<Handle>(value) : nullptr;
  if (handle == nullptr || !nb::inst_ready(value) || *handle->type != *parameter.object_type) {
    refuse_type(parameter, "a handle of its own kind", value);
  }
  return handle->object;
}

}  // namespace

void read_argument(nb::handle value, internal::Argument& argument, TorchFramework& framework) {
  const Parameter& parameter = *argument.parameter;
  argument.given = !(parameter.optional && value.is_none());
  if (!argument.given) {
    return;
  }
  switch (parameter.kind) {
    case Parameter::Kind::tensor:
      if (!Tensor::is_one(value)) {
        refuse_type(parameter, "a tensor", value);
      }
      argument.tensor = framework.view_of(value, parameter.name.c_str());
      break;
    case Parameter::Kind::integer:
      argument.integer = integer_in(value, parameter);
      break;
    case Parameter::Kind::integers:
      argument.integers = integers_in(value, parameter, framework);
      break;
    case Parameter::Kind::real:
      argument.real = real_in(value, parameter);
      break;
    case Parameter::Kind::flag:
      argument.integer = nb::bool_(value).is(Py_True) ? 1 : 0;
      break;
    case Parameter::Kind::text:
      argument.text = text_in(value, parameter);
      break;
    case Parameter::Kind::dtype:
      argument.integer = float_type_in(value, parameter);
      break;
    case Parameter::Kind::object:
      argument.object = object_in(value, parameter);
      break;
    case Parameter::Kind::anything:
      break;
  }
}

nb::object result_object(internal::Argument& result, nb::handle given) {
  const Parameter& parameter = *result.parameter;
  if (parameter.kind == Parameter::Kind::text) {
    return nb::str(result.text.data(), result.text.size());
  }
  if (parameter.kind == Parameter::Kind::object) {
    return nb::cast(Handle{nb::borrow(given), parameter.object_type, std::move(result.object)});
  }
  return result.given ? nb::borrow(TorchFramework::object_of(result.tensor.handle)) : nb::none();
}

}  // namespace opforge::python
