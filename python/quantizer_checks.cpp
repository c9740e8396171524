#include "python/quantizer_checks.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>

namespace opforge::python {

std::int64_t integer(const char* name, nb::handle value, std::int64_t least, std::int64_t most) {
  const nb::object exact = nb::steal(PyNumber_Index(value.ptr()));
  if (!exact.is_valid()) {
    PyErr_Clear();
    refuse(PyExc_TypeError, "{} must be an integer, not {.__name__}", name, value.type());
  }
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(exact.ptr(), &overflow);
  if (overflow > 0 || number > most) {
    refuse(PyExc_ValueError, "{} is {}, and must be at most {}", name, exact, most);
  }
  if (overflow < 0 || number < least) {
    refuse(PyExc_ValueError, "{} is {}, and must be at least {}", name, exact, least);
  }
  return number;
}

Tensor gpu_tensor(const char* name, nb::handle object, const Tensor* beside) {
  if (!Tensor::is_one(object)) {
    refuse(PyExc_TypeError, "{} must be a tensor, not {.__name__}", name, object.type());
  }
  const Tensor tensor = Tensor::of(object, {name});
  if (tensor.device == on_host) {
    refuse(PyExc_ValueError, "{} is on {.device}, and must be on a CUDA device", name, object);
  }
  if (beside != nullptr && tensor.device != beside->device) {
    refuse(PyExc_ValueError, "{} is on {.device}, and {} is on {.device}", name, object,
           beside->name.role, beside->object);
  }
  return tensor;
}

Tensor gpu_floats(const char* name, nb::handle object, const Tensor* beside) {
  const Tensor tensor = gpu_tensor(name, object, beside);
  std::ignore = tensor.dtype();
  return tensor;
}

Tensor gpu_bytes(const char* name, nb::handle object) {
  const Tensor tensor = gpu_tensor(name, object);
  if (tensor.element != Tensor::Element::int8 && tensor.element != Tensor::Element::uint8) {
    tensor.require_dtype(false, "torch.int8 or torch.uint8");
  }
  return tensor;
}

Tensor gpu_params(const char* name, nb::handle object, DType dtype, const Tensor& codes,
                  std::int64_t count) {
  const Tensor tensor = gpu_tensor(name, object, &codes);
  tensor.require_element(Tensor::element_of(dtype));
  require_count(tensor, count);
  return tensor;
}

void require_count(const Tensor& tensor, std::int64_t count) {
  if (tensor.count != count) {
    refuse(PyExc_ValueError, "{} has {} elements, and must have {}", tensor.name.role, tensor.count,
           count);
  }
}

detail::Quantization packing(nb::handle bits, nb::handle quant_type) {
  const auto width = static_cast<int>(integer("bits", bits, INT32_MIN));
  if (width != 4 && width != 8) {
    refuse(PyExc_ValueError, "bits is {}, and must be 4 or 8", width);
  }
  int overflow = 0;
  const auto kind = nb::isinstance<nb::int_>(quant_type)
                        ? PyLong_AsLongAndOverflow(quant_type.ptr(), &overflow)
                        : -1;
  if (kind != 0 && kind != 1) {
    refuse(PyExc_TypeError, "quant_type is {!r}, and must be Symmetric or Asymmetric", quant_type);
  }
  return {.bits = width, .asymmetric = kind == 1};
}

detail::Quantization grouped(detail::Quantization format, const char* name, nb::handle groups,
                             std::int64_t count) {
  format.groups = integer(name, groups, count > 0 ? 1 : 0);
  format.group_size = count / std::max<std::int64_t>(format.groups, 1);
  if (format.groups * format.group_size != count) {
    refuse(PyExc_ValueError, "{} is {}, and must divide the {} elements", name, format.groups,
           count);
  }
  return format;
}

Shape scaled_shape(const Tensor& tensor, std::int64_t factor, std::int64_t divisor,
                   const char* reason) {
  Shape shape = tensor.shape();
  if (factor == divisor) {
    return shape;
  }
  if ((shape.empty() ? 1 : shape.back()) % divisor != 0) {
    refuse(PyExc_ValueError, "{} is {}, and {} its last dimension must be a multiple of {}",
           tensor.name.role, shape, reason, divisor);
  }
  if (shape.empty()) {
    return {factor};
  }
  shape.back() = shape.back() / divisor * factor;
  return shape;
}

}  // namespace opforge::python
