#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "opforge/dtype.hpp"
#include "opforge/launch.hpp"
#include "ops/call/declaration.hpp"

// The one adapter between PyTorch's tensors and every op. It links nothing of PyTorch's.

namespace opforge::python {

namespace nb = nanobind;

inline constexpr int on_host = -1;
/// On neither the CPU nor a CUDA device.
inline constexpr int elsewhere = -2;

/// Why a lazy tensor is refused, to follow its name.
inline constexpr const char* lazy_tensor_reason =
    "has the negative or the conjugate bit, so its memory does not hold its values. Call "
    "resolve_neg() or resolve_conj() on it first";

using Shape = std::vector<std::int64_t>;
/// The stride and the size of each axis that has more than one element.
using Axes = std::vector<std::pair<std::int64_t, std::int64_t>>;

struct Geometry {
  std::span<const std::int64_t> sizes;
  std::span<const std::int64_t> strides;
};

/// Says which argument a tensor is, at no cost until there is an error.
struct ArgumentName {
  const char* role = "";
  std::size_t index = 0;
  /// A Python function of (role, index) that gives the name; or None, for the role alone.
  nb::handle describe = Py_None;

  [[nodiscard]] std::string text() const;
};

/// A view of a tensor's memory. It does not keep the tensor alive.
struct Tensor {
  using Element = internal::Element;
  enum class Part : std::uint8_t { record, storage, autograd };

  nb::handle object;
  ArgumentName name;
  void* data = nullptr;
  std::int64_t count = 0;
  Element element = Element::other;
  /// A CUDA ordinal, or `on_host`.
  int device = on_host;
  bool contiguous = true;
  /// It has the negative or the conjugate bit, so its values are not what its memory holds.
  bool is_lazy = false;

  /// It does not import PyTorch.
  static bool is_one(nb::handle object);
  /// Raises unless it is a strided tensor on the CPU or a CUDA device.
  static Tensor of(nb::handle object, const ArgumentName& name);
  /// The same, but one that is `elsewhere` is given with no data.
  static Tensor anywhere(nb::handle object, const ArgumentName& name);

  /// It lies in the tensor itself, or else in `room`.
  [[nodiscard]] Geometry geometry(Shape& room) const;
  [[nodiscard]] Axes axes() const;
  /// Raises TypeError unless it is fp32, fp16 or bf16.
  [[nodiscard]] DType dtype() const;
  /// Raises TypeError, saying that it must be `wanted`, unless `acceptable`.
  void require_dtype(bool acceptable, const std::string& wanted) const;
  void require_element(Element wanted) const;
  [[nodiscard]] std::string dtype_text() const;
  /// Raises ValueError if it is expanded.
  void require_writable() const;
  /// Raises ValueError if it is lazy.
  void require_resolved() const;
  /// The tensor that goes with this one in some role. Raises ValueError unless it has as many
  /// elements, on the same device.
  [[nodiscard]] Tensor companion(nb::handle other_object, const char* role) const;

  /// A hint that these will soon be read. Reading thousands of tensors is mostly waiting for
  /// memory.
  /// The record leads to the other parts, so ask for it first.
  static void prefetch(std::initializer_list<nb::handle> objects, Part part);
};

/// A tensor's version counter, by which autograd learns of writes. It does not keep the tensor
/// alive.
class Version {
 public:
  explicit Version(nb::handle tensor);

  /// An inference tensor has no counter, and then this does nothing.
  void bump() const;
  void prefetch() const { __builtin_prefetch(counter_, /*for writing*/ 1); }

 private:
  std::uint32_t* counter_ = nullptr;
  /// Null unless it is left to Python.
  nb::handle tensor_;
};

/// A tensor on a GPU, with whatever its memory held. The geometry must be a contiguous one.
nb::object new_tensor(const Geometry& geometry, Tensor::Element element, int device);

Tensor::Element element_of(nb::handle dtype);
nb::handle torch_dtype(Tensor::Element element);
/// A CUDA ordinal, `on_host` or `elsewhere`.
int place_of(nb::handle tensor);

/// A tuple of `convert(item)`.
nb::object tuple_of(const auto& items, const auto& convert) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(items)));
  if (!tuple.is_valid()) {
    throw nb::python_error();
  }
  for (Py_ssize_t index = 0; index < std::ssize(items); ++index) {
    PyTuple_SetItem(tuple.ptr(), index, convert(items[index]).release().ptr());
  }
  return tuple;
}

/// The address of one `element` on `device`; null for None.
void* device_scalar(nb::handle object, const ArgumentName& name, Tensor::Element element,
                    int device);

/// None unless the program has imported it.
nb::object imported(const char* module);

/// PyTorch's current stream.
Stream current_stream(int device);

}  // namespace opforge::python
