#include "python/kernels/array.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <array>
#include <bit>

namespace opforge::python {
namespace {

using detail::Access;
using detail::Scalar;

Stream as_stream(nb::handle address) {
  std::uintptr_t value = 0;
  if (PyBool_Check(address.ptr()) || !nb::try_cast(address, value, /*convert=*/false)) {
    throw nb::type_error("stream must be a CUDA stream or the address of one");
  }
  return std::bit_cast<Stream>(value);
}

Stream stream_of(nb::handle stream) {
  if (nb::hasattr(stream, "__cuda_stream__")) {
    const nb::object protocol = stream.attr("__cuda_stream__");
    return as_stream((nb::isinstance<nb::tuple>(protocol) ? protocol : protocol())[1]);
  }
  return as_stream(nb::getattr(stream, "cuda_stream", nb::getattr(stream, "ptr", stream)));
}

Stream cupy_stream(nb::handle cupy, int device) {
  return as_stream(cupy.attr("cuda").attr("get_current_stream")(device).attr("ptr"));
}

Scalar after(Scalar scalar, int steps) {
  return static_cast<Scalar>(static_cast<int>(scalar) + steps);
}

detail::ArgumentType pointer_to(Scalar scalar, std::uint32_t element_size) {
  return {
      .size = sizeof(void*), .scalar = scalar, .element_size = element_size, .is_pointer = true};
}

detail::ArgumentType type_of(const Tensor& tensor) {
  constexpr std::array<std::pair<Scalar, std::uint32_t>, 7> usual = {{{Scalar::f32, 4},
                                                                      {Scalar::f16, 2},
                                                                      {Scalar::bf16, 2},
                                                                      {Scalar::i64, 8},
                                                                      {Scalar::i8, 1},
                                                                      {Scalar::u8, 1},
                                                                      {Scalar::i32, 4}}};
  if (tensor.element != Tensor::Element::other) {
    const auto [scalar, size] = usual.at(static_cast<std::size_t>(tensor.element));
    return pointer_to(scalar, size);
  }
  // Each dtype is one object, for good. The GIL guards the list.
  static std::vector<std::pair<PyObject*, detail::ArgumentType>> known;
  nb::object dtype = tensor.object.attr("dtype");
  for (const auto& [object, type] : known) {
    if (object == dtype.ptr()) {
      return type;
    }
  }
  auto type = pointer_to(Scalar::record, nb::cast<std::uint32_t>(dtype.attr("itemsize")));
  for (auto scalar = Scalar::boolean; scalar <= Scalar::e5m2; scalar = after(scalar, 1)) {
    if (tensor.dtype_text() == "torch." + std::string(Access::name_of(scalar))) {
      type.scalar = scalar;
    }
  }
  return known.emplace_back(dtype.release().ptr(), type).second;
}

Scalar scalar_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const int width = std::countr_zero(dtype.bits) - 3;
  if (dtype.lanes != 1 || width < 0) {
    return Scalar::record;
  }
  const auto among = [&](Scalar first, int least, int most) {
    return width < least || width > most ? Scalar::record : after(first, width - least);
  };
  switch (static_cast<Code>(dtype.code)) {
    case Code::Int:
      return among(Scalar::i8, 0, 3);
    case Code::UInt:
      return among(Scalar::u8, 0, 3);
    case Code::Float:
      return width == 1 ? Scalar::f16 : among(Scalar::f32, 2, 3);
    case Code::Bfloat:
      return Scalar::bf16;
    case Code::Complex:
      return among(Scalar::c64, 3, 4);
    case Code::Bool:
      return Scalar::boolean;
    case Code::Float8_E4M3FN:
      return Scalar::e4m3;
    case Code::Float8_E5M2:
      return Scalar::e5m2;
    default:
      return Scalar::record;
  }
}

template <typename View>
Array array_of(const View& view, int device) {
  Array array{.data = const_cast<void*>(static_cast<const void*>(view.data())),
              .bytes = view.nbytes(),
              .type = pointer_to(scalar_of(view.dtype()), view.itemsize()),
              .device = device};
  std::int64_t span = 1;
  for (std::size_t axis = view.ndim(); axis-- > 0 && array.bytes > 0;) {
    array.contiguous &= view.shape(axis) == 1 || view.stride(axis) == span;
    span *= static_cast<std::int64_t>(view.shape(axis));
    const auto reach =
        static_cast<std::int64_t>((view.shape(axis) - 1) * view.itemsize()) * view.stride(axis);
    (reach < 0 ? array.before : array.after) += std::abs(reach);
  }
  return array;
}

nb::object export_dlpack(nb::handle object, nb::handle stream) {
  const nb::object method = object.attr("__dlpack__");
  try {
    return method(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
    return method(nb::arg("stream") = stream);
  }
}

}  // namespace

std::span<const std::byte> Array::extent() const {
  const auto* start = static_cast<const std::byte*>(data);
  if (contiguous || bytes == 0) {
    return {start, bytes};
  }
  std::int64_t last = after;
  for (const auto& [stride, size] : tensor.is_valid() ? Tensor::of(tensor, {}).axes() : Axes()) {
    last += stride * (size - 1) * type.element_size;
  }
  return {start - before, start + last + type.element_size};
}

bool is_texture(nb::handle value) {
  const nb::object textures = imported("cupy.cuda.texture");
  return !textures.is_none() && (nb::isinstance(value, textures.attr("TextureObject")) ||
                                 nb::isinstance(value, textures.attr("SurfaceObject")));
}

int device_of(nb::handle device) {
  const nb::object type = nb::getattr(device, "type", nb::str("cuda"));
  const nb::object index = PyLong_Check(device.ptr()) || nb::isinstance<nb::str>(device)
                               ? nb::borrow(device)
                               : nb::getattr(device, "index", nb::getattr(device, "id", device));
  int ordinal = infer_device;
  if (!type.equal(nb::str("cuda")) ||
      (!index.is_none() && (!nb::try_cast(index, ordinal) || ordinal < 0))) {
    throw nb::value_error(("device must be a CUDA device or its ordinal, not " +
                           std::string(nb::repr(device).c_str()))
                              .c_str());
  }
  return ordinal;
}

ArrayReader::ArrayReader(nb::handle stream) {
  if (!stream.is_none()) {
    stream_ = given_ = stream_of(stream);
  }
}

std::optional<Array> ArrayReader::read(nb::handle object, const char* name) {
  if (is_plain_number(object) || object.is_none()) {
    return std::nullopt;
  }
  if (Tensor::is_one(object)) {
    return read_tensor(object, name);
  }
  return nb::hasattr(object, "__dlpack_device__") ? std::optional(read_dlpack(object, name))
                                                  : std::nullopt;
}

Array ArrayReader::read_tensor(nb::handle object, const char* name) {
  const Tensor tensor = Tensor::of(object, {name});
  if (!stream_ && tensor.device != on_host) {
    stream_ = current_stream(tensor.device);
  }
  const detail::ArgumentType type = type_of(tensor);
  return {tensor.data,
          static_cast<std::size_t>(tensor.count) * type.element_size,
          type,
          tensor.device,
          tensor.contiguous,
          tensor.is_lazy,
          object};
}

Array ArrayReader::read_dlpack(nb::handle object, const char* name) {
  const auto [kind, ordinal] = nb::cast<std::pair<int, int>>(object.attr("__dlpack_device__")());
  const bool on_gpu = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value;
  if (!on_gpu && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value) {
    throw nb::value_error((std::string(name) + " is on a device that is not CUDA's").c_str());
  }
  nb::object ready_for = nb::none();
  if (on_gpu) {
    const nb::object cupy = imported("cupy");
    if (!stream_ && !cupy.is_none() && nb::isinstance(object, cupy.attr("ndarray"))) {
      stream_ = cupy_stream(cupy, ordinal);
    }
    // DLPack calls the default stream 1.
    ready_for =
        nb::int_(std::max<std::uintptr_t>(std::bit_cast<std::uintptr_t>(stream(ordinal)), 1));
  }
  const nb::object capsule = export_dlpack(object, ready_for);
  const int device = on_gpu ? ordinal : on_host;
  if (nb::ndarray<> view; nb::try_cast(capsule, view, /*convert=*/false)) {
    views_.push_back(std::make_shared<nb::ndarray<>>(view));
    return array_of(view, device);
  }
  const auto view =
      std::make_shared<nb::ndarray<nb::ro>>(nb::cast<nb::ndarray<nb::ro>>(capsule, false));
  views_.push_back(view);
  Array array = array_of(*view, device);
  array.type.is_const = true;
  return array;
}

Stream ArrayReader::stream(int device) {
  if (stream_) {
    return *stream_;
  }
  const nb::object torch = imported("torch");
  const nb::object cupy = imported("cupy");
  if (!torch.is_none() && nb::cast<bool>(torch.attr("cuda").attr("is_initialized")())) {
    return stream_.emplace(current_stream(device));
  }
  return stream_.emplace(cupy.is_none() ? nullptr : cupy_stream(cupy, device));
}

}  // namespace opforge::python
