#include "opforge/detail/quantizer.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "python/addresses.hpp"
#include "python/batch.hpp"

namespace opforge::python {
namespace {

using detail::Quantizer;
/// Groups, their size, bits, and whether it is asymmetric.
using Format = std::tuple<std::int64_t, std::int64_t, int, bool>;

detail::Quantization quantization(const Format& format) {
  return std::make_from_tuple<detail::Quantization>(format);
}

void quantize(const Quantizer& op, int device, const Format& format, Address output, Address params,
              Address workspace, Address input, int dtype, Address seed,
              const std::tuple<int, Address, std::int64_t>& addends,
              const std::array<int, 3>& swizzle, const std::tuple<Address, int, float>& error) {
  Stream stream = current_stream(device);
  const nb::gil_scoped_release released;
  op.quantize({.output_format = quantization(format),
               .output = at<void>(output),
               .params = at<float>(params),
               .input = at<void>(input),
               .dtype = static_cast<DType>(dtype),
               .parts = std::get<0>(addends),
               .input_params = at<float>(std::get<1>(addends)),
               .input_group_size = std::get<2>(addends),
               .stages = swizzle[0],
               .nodes = swizzle[1],
               .devices = swizzle[2],
               .error = at<void>(std::get<0>(error)),
               .error_dtype = static_cast<DType>(std::get<1>(error)),
               .error_decay = std::get<2>(error),
               .seed = at<std::uint64_t>(seed),
               .workspace = at<void>(workspace)},
              device, stream);
}

void dequantize(const Quantizer& op, int device, const Format& format, Address output, int dtype,
                Address input, Address params, Address minimums) {
  Stream stream = current_stream(device);
  const nb::gil_scoped_release released;
  op.dequantize({quantization(format), at<void>(output), static_cast<DType>(dtype), at<void>(input),
                 at<void>(params), at<void>(minimums)},
                device, stream);
}

}  // namespace

void bind_quantizer(nb::module_& module) {
  nb::class_<Quantizer>(module, "Quantizer")
      .def("__init__", [](Quantizer* op) { new (op) Quantizer(builder()); })
      .def_static("workspace_words",
                  [](const Format& format, std::int64_t input_group_size) {
                    return Quantizer::workspace_words(quantization(format), input_group_size);
                  })
      .def("quantize", quantize)
      .def("dequantize", dequantize);
}

}  // namespace opforge::python
