#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "opforge/dtype.hpp"
#include "opforge/launch.hpp"

// The one adapter between PyTorch's tensors and every op. It links nothing of PyTorch's.

namespace opforge::python {

namespace nb = nanobind;

inline constexpr int on_host = -1;

/// Why a lazy tensor is refused, to follow its name.
inline constexpr const char* lazy_tensor_reason =
    "has the negative or the conjugate bit, so its memory does not hold its values. Call "
    "resolve_neg() or resolve_conj() on it first";

using Shape = std::vector<std::int64_t>;
/// The stride and the size of each axis that has more than one element.
using Axes = std::vector<std::pair<std::int64_t, std::int64_t>>;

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
  enum class Element : std::uint8_t { fp32, fp16, bf16, int64, int8, uint8, other };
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

  static constexpr Element element_of(DType dtype) { return static_cast<Element>(dtype); }
  /// It does not import PyTorch.
  static bool is_one(nb::handle object);
  /// Raises unless it is a strided tensor on the CPU or a CUDA device.
  static Tensor of(nb::handle object, const ArgumentName& name);

  [[nodiscard]] Shape shape() const;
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

struct NewTensor {
  nb::object object;
  void* data = nullptr;
};

/// A contiguous one on a GPU, with whatever its memory held.
NewTensor new_tensor(const Shape& shape, Tensor::Element element, int device);

/// The address of one `element` on `device`; null for None.
void* device_scalar(nb::handle object, const ArgumentName& name, Tensor::Element element,
                    int device);

/// None unless the program has imported it.
nb::object imported(const char* module);

/// PyTorch's current stream.
Stream current_stream(int device);

}  // namespace opforge::python
