#pragma once

#include <cstdint>
#include <vector>

#include "opforge/detail/quantizer.hpp"
#include "python/tensor.hpp"

// What the quantizer asks of its arguments. Each error names the one that is wrong.

namespace opforge::python {

/// Raises a Python error of that type. The message is a pattern for `str.format`.
template <typename... Values>
[[noreturn]] void refuse(nb::handle type, const char* message, const Values&... values) {
  PyErr_SetObject(type.ptr(), nb::str(message).format(values...).ptr());
  throw nb::python_error();
}

std::int64_t integer(const char* name, nb::handle value, std::int64_t least,
                     std::int64_t most = INT32_MAX);

/// A tensor on a GPU; with `beside`, on the same one as that.
Tensor gpu_tensor(const char* name, nb::handle object, const Tensor* beside = nullptr);
/// The same, of fp32, fp16 or bf16.
Tensor gpu_floats(const char* name, nb::handle object, const Tensor* beside = nullptr);
Tensor gpu_bytes(const char* name, nb::handle object);
/// `count` elements that describe the groups of `codes`.
Tensor gpu_params(const char* name, nb::handle object, DType dtype, const Tensor& codes,
                  std::int64_t count);
void require_count(const Tensor& tensor, std::int64_t count);

/// A format with no groups yet.
detail::Quantization packing(nb::handle bits, nb::handle quant_type);
/// Cuts `count` elements into `groups`, which the caller knows as `name`.
detail::Quantization grouped(detail::Quantization format, const char* name, nb::handle groups,
                             std::int64_t count);

/// The tensor's shape with its last dimension scaled. `reason` says why it must divide.
Shape scaled_shape(const Tensor& tensor, std::int64_t factor, std::int64_t divisor = 1,
                   const char* reason = "");

}  // namespace opforge::python
