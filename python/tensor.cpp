#include "python/tensor.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "python/torch_abi.hpp"

namespace opforge::python {
namespace {

/// What is needed of the `torch` module, which the caller has imported.
struct Torch {
  nb::object module = nb::module_::import_("torch");
  nb::object tensor_type = module.attr("Tensor");
  nb::object is_neg = tensor_type.attr("is_neg");
  nb::object is_conj = tensor_type.attr("is_conj");
  nb::object is_inference = tensor_type.attr("is_inference");
  nb::object increment_version = module.attr("autograd").attr("graph").attr("increment_version");
  /// In the order of Tensor::Element.
  std::array<nb::object, 7> dtypes = {
      module.attr("float32"), module.attr("float16"), module.attr("bfloat16"), module.attr("int64"),
      module.attr("int8"),    module.attr("uint8"),   module.attr("int32")};
  nb::object versions = nb::module_::import_("opforge._torch_versions");
  nb::object raw_stream = versions.attr("raw_stream");
  nb::object empty_strided = versions.attr("empty_strided");
  nb::object current_device = versions.attr("current_device");
  std::optional<TorchAbi> abi =
      std::getenv("OPFORGE_TEST_OLD_TORCH") == nullptr ? TorchAbi::find(module) : std::nullopt;
};

/// The GIL guards it, which a static's own guard could deadlock with. It outlives the interpreter.
const Torch& torch() {
  static const Torch* instance = nullptr;
  if (instance == nullptr) {
    instance = new Torch;
  }
  return *instance;
}

std::string text_of(nb::handle object) {
  return nb::str(object).c_str();
}

std::string device_text(int device) {
  return device == on_host ? "cpu" : "cuda:" + std::to_string(device);
}

void read_slowly(Tensor& tensor) {
  const nb::handle object = tensor.object;
  if (!nb::isinstance(object, torch().tensor_type)) {
    throw nb::type_error(
        (tensor.name.text() + " is a " + nb::inst_name(object).c_str() + ", and must be a tensor")
            .c_str());
  }
  if (!nb::object(object.attr("layout")).is(torch().module.attr("strided"))) {
    throw std::runtime_error(tensor.name.text() + " is sparse, and must be dense");
  }
  tensor.device = place_of(object);
  tensor.element = element_of(nb::object(object.attr("dtype")));
  if (tensor.device == elsewhere) {
    return;
  }
  tensor.count = nb::cast<std::int64_t>(object.attr("numel")());
  tensor.contiguous = nb::cast<bool>(object.attr("is_contiguous")());
  tensor.data = std::bit_cast<void*>(nb::cast<std::uintptr_t>(object.attr("data_ptr")()));
  if (tensor.data == nullptr && tensor.count > 0) {
    throw nb::type_error((tensor.name.text() + " is a " + nb::inst_name(object).c_str() +
                          " with no memory of its own. Pass the tensor that it wraps.")
                             .c_str());
  }
}

}  // namespace

std::string ArgumentName::text() const {
  return describe.is_none() ? role : text_of(describe(role, index));
}

bool Tensor::is_one(nb::handle object) {
  static bool has_torch = false;
  has_torch = has_torch || nb::hasattr(imported("torch"), "Tensor");
  return has_torch && PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(
                                                                  torch().tensor_type.ptr())) != 0;
}

Tensor Tensor::of(nb::handle object, const ArgumentName& name) {
  Tensor tensor = anywhere(object, name);
  if (tensor.device == elsewhere) {
    throw nb::value_error((name.text() + " is on " + text_of(object.attr("device")) +
                           ", and must be on the CPU or a CUDA device")
                              .c_str());
  }
  return tensor;
}

Tensor Tensor::anywhere(nb::handle object, const ArgumentName& name) {
  Tensor tensor{.object = object, .name = name};
  const auto& abi = torch().abi;
  if (!abi || !abi->read(tensor)) {
    read_slowly(tensor);
  }
  if (!abi || !abi->read_bits(tensor)) {
    tensor.is_lazy = nb::cast<bool>(torch().is_neg(object)) ||
                     (tensor.element == Element::other && nb::cast<bool>(torch().is_conj(object)));
  }
  return tensor;
}

Geometry Tensor::geometry(Shape& room) const {
  Geometry found;
  if (const auto& abi = torch().abi; abi && abi->read_geometry(object, found)) {
    return found;
  }
  room = nb::cast<Shape>(object.attr("shape"));
  const std::size_t rank = room.size();
  std::ranges::copy(nb::cast<Shape>(object.attr("stride")()), std::back_inserter(room));
  return {std::span(room).first(rank), std::span(room).last(rank)};
}

Axes Tensor::axes() const {
  Shape room;
  const auto [sizes, strides] = geometry(room);
  Axes found;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1) {
      found.emplace_back(strides[axis], sizes[axis]);
    }
  }
  return found;
}

DType Tensor::dtype() const {
  static_assert(static_cast<int>(Element::bf16) == static_cast<int>(DType::bf16));
  if (element > Element::bf16) {
    require_dtype(false, "torch.float32, torch.float16 or torch.bfloat16");
  }
  return static_cast<DType>(element);
}

std::string Tensor::dtype_text() const {
  return text_of(object.attr("dtype"));
}

void Tensor::require_dtype(bool acceptable, const std::string& wanted) const {
  if (!acceptable) {
    throw nb::type_error((name.text() + " is " + dtype_text() + ", and must be " + wanted).c_str());
  }
}

void Tensor::require_element(Element wanted) const {
  if (element != wanted) {
    require_dtype(false, text_of(torch_dtype(wanted)));
  }
}

void Tensor::require_writable() const {
  const auto repeats = [](const auto& axis) { return axis.first == 0 && axis.second > 1; };
  if (!contiguous && std::ranges::any_of(axes(), repeats)) {
    throw nb::value_error((name.text() + " is expanded: its elements share memory").c_str());
  }
}

void Tensor::require_resolved() const {
  if (is_lazy) {
    throw nb::value_error((name.text() + " " + lazy_tensor_reason).c_str());
  }
}

Tensor Tensor::companion(nb::handle other_object, const char* role) const {
  Tensor other = of(other_object, {role, name.index, name.describe});
  if (other.device != device) {
    throw nb::value_error((other.name.text() + " is on " + device_text(other.device) + ", and " +
                           name.text() + " is on " + device_text(device))
                              .c_str());
  }
  if (other.count != count) {
    throw nb::value_error((other.name.text() + " has " + std::to_string(other.count) +
                           " elements, and " + name.text() + " has " + std::to_string(count))
                              .c_str());
  }
  return other;
}

void Tensor::prefetch(std::initializer_list<nb::handle> objects, Part part) {
  if (const auto& abi = torch().abi) {
    for (const nb::handle object : objects) {
      abi->prefetch(object, part);
    }
  }
}

Version::Version(nb::handle tensor) {
  if (const auto& abi = torch().abi; !abi || !abi->find_counter(tensor, counter_)) {
    tensor_ = tensor;
  }
}

void Version::bump() const {
  if (counter_ != nullptr) {
    ++std::atomic_ref(*counter_);
  } else if (tensor_.is_valid() && !nb::cast<bool>(torch().is_inference(tensor_))) {
    torch().increment_version(tensor_);
  }
}

nb::object new_tensor(const Geometry& geometry, Tensor::Element element, int device) {
  const auto to_int = [](std::int64_t number) { return nb::int_(number); };
  const nb::object sizes = tuple_of(geometry.sizes, to_int);
  if (const auto& abi = torch().abi; abi && abi->can_read() && !torch().empty_strided.is_none() &&
                                     nb::cast<int>(torch().current_device()) == device) {
    return torch().empty_strided(sizes, tuple_of(geometry.strides, to_int), torch_dtype(element));
  }
  return torch().module.attr("empty")(sizes, nb::arg("dtype") = torch_dtype(element),
                                      nb::arg("device") = device_text(device));
}

Tensor::Element element_of(nb::handle dtype) {
  const auto& dtypes = torch().dtypes;
  return static_cast<Tensor::Element>(
      std::ranges::find_if(dtypes, [&](const nb::object& known) { return known.is(dtype); }) -
      dtypes.begin());
}

nb::handle torch_dtype(Tensor::Element element) {
  return torch().dtypes.at(static_cast<std::size_t>(element));
}

int place_of(nb::handle tensor) {
  if (nb::cast<bool>(tensor.attr("is_cuda"))) {
    return nb::cast<int>(tensor.attr("device").attr("index"));
  }
  return nb::cast<bool>(tensor.attr("is_cpu")) ? on_host : elsewhere;
}

void* device_scalar(nb::handle object, const ArgumentName& name, Tensor::Element element,
                    int device) {
  if (object.is_none()) {
    return nullptr;
  }
  const Tensor tensor = Tensor::of(object, name);
  tensor.require_element(element);
  tensor.require_resolved();
  if (tensor.count != 1 || tensor.device != device) {
    throw nb::value_error((name.text() + " must be one element on " + device_text(device)).c_str());
  }
  return tensor.data;
}

nb::object imported(const char* module) {
  PyObject* found = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return found != nullptr ? nb::borrow(found) : nb::none();
}

Stream current_stream(int device) {
  return std::bit_cast<Stream>(nb::cast<std::uintptr_t>(torch().raw_stream(device)));
}

}  // namespace opforge::python
