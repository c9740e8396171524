#include "python/tensor.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "python/torch_abi.hpp"

namespace opforge::python {
namespace {

/// What is needed of the `torch` module, which the caller has imported.
struct Torch {
  nb::object module = nb::module_::import_("torch");
  nb::object tensor_type = module.attr("Tensor");
  /// A PyTorch without CUDA has none.
  nb::object raw_stream = nb::getattr(module.attr("_C"), "_cuda_getCurrentRawStream", nb::none());
  /// In the order of Tensor::Element.
  std::array<nb::object, 4> dtypes = {module.attr("float32"), module.attr("float16"),
                                      module.attr("bfloat16"), module.attr("int64")};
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
  tensor.device =
      nb::cast<bool>(object.attr("is_cuda")) ? nb::cast<int>(object.attr("get_device")()) : on_host;
  if (tensor.device == on_host && !nb::cast<bool>(object.attr("is_cpu"))) {
    throw nb::value_error((tensor.name.text() + " is on " + text_of(object.attr("device")) +
                           ", and must be on the CPU or a CUDA device")
                              .c_str());
  }
  const nb::object dtype = object.attr("dtype");
  const auto& dtypes = torch().dtypes;
  tensor.element = static_cast<Tensor::Element>(
      std::ranges::find_if(dtypes, [&](const nb::object& known) { return known.is(dtype); }) -
      dtypes.begin());
  tensor.count = nb::cast<std::int64_t>(object.attr("numel")());
  tensor.contiguous = nb::cast<bool>(object.attr("is_contiguous")());
  tensor.data = std::bit_cast<void*>(nb::cast<std::uintptr_t>(object.attr("data_ptr")()));
  if (tensor.data == nullptr && tensor.count > 0) {
    throw nb::type_error((tensor.name.text() + " is a " + nb::inst_name(object).c_str() +
                          " with no memory of its own. Pass the tensor that it wraps.")
                             .c_str());
  }
}

/// The stride and the size of each axis that has more than one element.
using Axes = std::vector<std::pair<std::int64_t, std::int64_t>>;

Axes axes_of(const Tensor& tensor) {
  const auto strides = nb::cast<std::vector<std::int64_t>>(tensor.object.attr("stride")());
  const auto sizes = nb::cast<std::vector<std::int64_t>>(tensor.object.attr("shape"));
  Axes axes;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1) {
      axes.emplace_back(strides[axis], sizes[axis]);
    }
  }
  return axes;
}

/// Whether the elements fill a run of memory, each once, in whatever order.
bool is_dense(Axes axes) {
  std::ranges::sort(axes);
  std::int64_t span = 1;
  return std::ranges::all_of(axes, [&](const auto& axis) {
    return axis.first == std::exchange(span, span * axis.second);
  });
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
  Tensor tensor{.object = object, .name = name};
  if (const auto& abi = torch().abi; !abi || !abi->read(tensor)) {
    read_slowly(tensor);
  }
  return tensor;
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

void* device_scalar(nb::handle object, const ArgumentName& name, Tensor::Element element,
                    int device) {
  if (object.is_none()) {
    return nullptr;
  }
  const Tensor tensor = Tensor::of(object, name);
  if (tensor.element != element) {
    tensor.require_dtype(false, text_of(torch().dtypes.at(static_cast<std::size_t>(element))));
  }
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
  // The public torch.cuda.current_stream takes 5 us, and this 0.1.
  return std::bit_cast<Stream>(nb::cast<std::uintptr_t>(torch().raw_stream(device)));
}

void Staging::align(std::initializer_list<Operand> operands) {
  bool contiguous = true;
  for (const auto& [tensor, written] : operands) {
    if (tensor != nullptr) {
      contiguous &= tensor->contiguous;
    }
  }
  if (contiguous) {
    return;
  }
  const Axes first = axes_of(*operands.begin()->tensor);
  const auto is_laid_alike = [&](const Operand& operand) {
    return operand.tensor == nullptr || axes_of(*operand.tensor) == first;
  };
  if (is_dense(first) && std::ranges::all_of(operands, is_laid_alike)) {
    return;
  }
  for (const auto& [tensor, written] : operands) {
    if (tensor == nullptr || tensor->contiguous) {
      continue;
    }
    const auto repeats = [](const auto& axis) { return axis.first == 0 && axis.second > 1; };
    if (written && std::ranges::any_of(axes_of(*tensor), repeats)) {
      throw nb::value_error(
          (tensor->name.text() + " is expanded: its elements share memory").c_str());
    }
    const nb::object original = tensor->object.attr("detach")();
    const nb::object& copy = kept_.emplace_back(original.attr("contiguous")());
    if (written) {
      copies_.emplace_back(original, copy);
    }
    *tensor = Tensor::of(copy, tensor->name);
  }
}

void Staging::write_back() const {
  for (const auto& [original, copy] : copies_) {
    original.attr("copy_")(copy);
  }
}

}  // namespace opforge::python
