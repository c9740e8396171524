#include <bit>
#include <cmath>
#include <optional>

#include "python/optimizers/batch.hpp"
#include "python/quantizer_checks.hpp"

// The quantizer's functions. On a small tensor the host's time is all that a call takes, so they
// check and allocate here, and not in Python.

namespace opforge::python {
namespace {

using detail::Quantization;
using detail::QuantizeJob;
using detail::Quantizer;
using Element = Tensor::Element;

const Quantizer& quantizer() {
  static const auto* const instance = new Quantizer(builder());
  return *instance;
}

/// A tensor as the kernels want it, which may take a copy.
class Flat {
 public:
  explicit Flat(const Tensor& tensor, std::uintptr_t alignment = 16)
      : original_(tensor.object), data_(tensor.data) {
    if (!tensor.contiguous || std::bit_cast<std::uintptr_t>(data_) % alignment != 0 ||
        tensor.is_lazy) {
      copy_ = original_.attr("detach")().attr("clone")(
          nb::arg("memory_format") = imported("torch").attr("contiguous_format"));
      data_ = Tensor::of(copy_, tensor.name).data;
    }
  }

  [[nodiscard]] void* data() const { return data_; }
  /// Call it once the kernel that writes it has been queued.
  void write_back() const {
    if (copy_.is_valid()) {
      original_.attr("detach")().attr("copy_")(copy_);
    } else {
      Version(original_).bump();
    }
  }

 private:
  nb::handle original_;
  nb::object copy_;
  void* data_;
};

void run(QuantizeJob job, int device) {
  const std::int64_t words = Quantizer::workspace_words(job);
  const NewTensor workspace = words > 0 ? new_tensor({words}, Element::fp32, device) : NewTensor{};
  job.workspace = workspace.data;
  const Quantizer& op = quantizer();
  Stream stream = current_stream(device);
  const nb::gil_scoped_release released;
  op.quantize(job, device, stream);
}

void fake(nb::handle input, nb::handle groups, nb::handle bits, bool stochastic, bool asymmetric) {
  constexpr int float_bits = 24;
  const Tensor values = gpu_floats("input", input);
  values.require_writable();
  const Quantization format = grouped(
      {.bits = static_cast<int>(integer("bits", bits, 1, float_bits)), .asymmetric = asymmetric},
      "groups", groups, values.count);
  if (values.count == 0) {
    return;
  }
  const Flat flat(values);
  const nb::object seed =
      stochastic ? imported("torch").attr("randint")(std::int64_t{1} << 62, nb::make_tuple(1),
                                                     nb::arg("device") = input.attr("device"))
                 : nb::none();
  run({.output_format = format,
       .output = flat.data(),
       .input = flat.data(),
       .dtype = values.dtype(),
       .seed = static_cast<std::uint64_t*>(
           device_scalar(seed, {"seed"}, Element::int64, values.device))},
      values.device);
  flat.write_back();
}

/// `feedback` is None, or the error and its decay. Sets the latter in the job.
std::optional<Tensor> error_of(nb::handle feedback, const Tensor& input, QuantizeJob& job) {
  if (feedback.is_none()) {
    return std::nullopt;
  }
  const Tensor error = gpu_floats("error_feedback", nb::object(feedback[0]), &input);
  require_count(error, job.output_format.groups * job.output_format.group_size);
  error.require_writable();
  if (error.count > 0 && error.data == input.data) {
    refuse(PyExc_ValueError, "error_feedback is input, and must be a tensor of its own");
  }
  const nb::object decay = feedback[1];
  double number = 0;
  if (!nb::try_cast(decay, number) || std::isnan(number) || number < 0 || number > 1) {
    refuse(PyExc_ValueError, "err_beta is {!r}, and must be from 0 to 1", decay);
  }
  job.error_dtype = error.dtype();
  job.error_decay = static_cast<float>(number);
  return error;
}

/// Gives the codes, in that shape, and their params.
nb::list pack(QuantizeJob job, const Tensor& input, const Shape& shape, nb::handle feedback) {
  const std::optional<Tensor> error = error_of(feedback, input, job);
  const Quantization& format = job.output_format;
  const NewTensor codes = new_tensor(shape, Element::int8, input.device);
  const NewTensor params =
      new_tensor({format.groups, format.asymmetric ? 2 : 1}, Element::fp32, input.device);
  if (input.count == 0) {
    params.object.attr("zero_")().attr("select")(1, 0).attr("fill_")(1);
  } else {
    const Flat flat(input);
    const auto flat_error = error ? std::optional<Flat>(*error) : std::nullopt;
    job.output = codes.data;
    job.params = static_cast<float*>(params.data);
    job.input = flat.data();
    job.error = flat_error ? flat_error->data() : nullptr;
    run(job, input.device);
    if (flat_error) {
      flat_error->write_back();
    }
  }
  nb::list results;
  results.append(codes.object);
  results.append(params.object);
  return results;
}

nb::list quantize(nb::handle input, nb::handle groups, nb::handle bits, nb::handle quant_type) {
  const Tensor values = gpu_floats("input", input);
  const Quantization format = grouped(packing(bits, quant_type), "groups", groups, values.count);
  return pack({.output_format = format, .dtype = values.dtype()}, values,
              scaled_shape(values, 1, 8 / format.bits, "for 4 bits"), nb::none());
}

nb::list swizzle(nb::handle input, nb::handle feedback, nb::handle groups, nb::handle bits,
                 nb::handle quant_type, nb::handle stages, nb::handle nodes, nb::handle devices) {
  const Tensor values = gpu_floats("input", input);
  const Quantization format = grouped(packing(bits, quant_type), "groups", groups, values.count);
  const QuantizeJob job{.output_format = format,
                        .dtype = values.dtype(),
                        .stages = static_cast<int>(integer("pipeline_size", stages, 1)),
                        .nodes = static_cast<int>(integer("nodes", nodes, 1)),
                        .devices = static_cast<int>(integer("devices_per_node", devices, 1))};
  const std::int64_t ranks = std::int64_t{job.nodes} * job.devices;
  if (format.groups % ranks != 0 || format.groups / ranks % job.stages != 0) {
    refuse(PyExc_ValueError,
           "groups is {}, and must be a multiple of pipeline_size * nodes * devices_per_node, "
           "which is {} * {} * {}",
           format.groups, job.stages, job.nodes, job.devices);
  }
  if (values.count * format.bits % 8 != 0) {
    refuse(PyExc_ValueError, "input has {} elements, and for 4 bits must have an even number",
           values.count);
  }
  return pack(job, values, {values.count * format.bits / 8}, feedback);
}

/// What `pack` gave. The caller knows `groups` as `name`.
struct Packed {
  Tensor codes;
  Quantization format;
  Tensor params;

  Packed(nb::handle input, nb::handle input_params, const char* name, nb::handle groups,
         const Quantization& packing)
      : codes(gpu_bytes("input", input)),
        format(grouped(packing, name, groups, codes.count * 8 / packing.bits)),
        params(gpu_params("params", input_params, DType::fp32, codes,
                          format.groups * (format.asymmetric ? 2 : 1))) {}
};

nb::list reduce(nb::handle input, nb::handle params, nb::handle feedback, nb::handle in_groups,
                nb::handle out_groups, nb::handle bits, nb::handle quant_type, nb::handle devices) {
  const Packed packed(input, params, "in_groups", in_groups, packing(bits, quant_type));
  const auto parts = static_cast<int>(integer("devices_per_node", devices, 1, 1 << 16));
  const Shape shape = scaled_shape(packed.codes, 1, parts, "for devices_per_node");
  const std::int64_t count = packed.format.groups * packed.format.group_size / parts;
  const Flat flat_params(packed.params, 1);
  return pack({.output_format = grouped(packed.format, "out_groups", out_groups, count),
               .parts = parts,
               .input_params = static_cast<const float*>(flat_params.data()),
               .input_group_size = packed.format.group_size},
              packed.codes, shape, feedback);
}

nb::object unpack(detail::DequantizeJob job, const Tensor& codes, const Shape& shape) {
  const NewTensor values = new_tensor(shape, Tensor::element_of(job.dtype), codes.device);
  if (codes.count > 0) {
    const Flat flat(codes);
    job.output = values.data;
    job.input = flat.data();
    const Quantizer& op = quantizer();
    Stream stream = current_stream(codes.device);
    const nb::gil_scoped_release released;
    op.dequantize(job, codes.device, stream);
  }
  return values.object;
}

nb::object dequantize(nb::handle input, nb::handle params, nb::handle groups, nb::handle bits,
                      nb::handle quant_type, int dtype) {
  const Packed packed(input, params, "groups", groups, packing(bits, quant_type));
  const Flat flat_params(packed.params, 1);
  return unpack(
      {.format = packed.format, .dtype = static_cast<DType>(dtype), .params = flat_params.data()},
      packed.codes, scaled_shape(packed.codes, 8 / packed.format.bits));
}

nb::object dequantize_unsigned(nb::handle input, nb::handle scales, nb::handle minimums,
                               nb::handle groups, nb::handle group_size, int bits) {
  const Tensor codes = gpu_bytes("input", input);
  const Quantization format = grouped({.bits = bits}, "groups", groups, codes.count * 8 / bits);
  if (integer("group_size", group_size, 0, INT64_MAX) != format.group_size) {
    refuse(PyExc_ValueError, "group_size is {}, and input has {} groups of {}", group_size,
           format.groups, format.group_size);
  }
  const Flat flat_scales(gpu_params("scales", scales, DType::fp16, codes, format.groups), 1);
  const Flat flat_minimums(gpu_params("minimums", minimums, DType::fp16, codes, format.groups), 1);
  return unpack({.format = format,
                 .dtype = DType::fp16,
                 .params = flat_scales.data(),
                 .minimums = flat_minimums.data()},
                codes, {format.groups, format.group_size});
}

/// Every argument may be None, so that the checks, which name it, are what refuses one.
template <typename Result, typename... Parameters>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace

void bind_quantizer(nb::module_& module) {
  define(module, "fake_quantize", fake);
  define(module, "quantize", quantize);
  define(module, "swizzle_quant", swizzle);
  define(module, "quantized_reduction", reduce);
  define(module, "dequantize", dequantize);
  define(module, "dequantize_unsigned", dequantize_unsigned);
}

}  // namespace opforge::python
