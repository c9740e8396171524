#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/access.hpp"
#include "python/tensor.hpp"

namespace opforge::python {

/// The memory of a PyTorch tensor, or of any array that speaks DLPack.
struct Array {
  void* data = nullptr;
  std::size_t bytes = 0;
  /// As a pointer to its elements.
  detail::ArgumentType type;
  /// A CUDA ordinal, or `on_host`.
  int device = on_host;
  bool contiguous = true;
  /// As for a Tensor.
  bool is_lazy = false;
  /// Null unless it is PyTorch's.
  nb::handle tensor{};
  /// Of one that is not PyTorch's: how many bytes its elements reach before `data`, and after it.
  std::int64_t before = 0;
  std::int64_t after = 0;

  /// From its lowest address to its highest, with whatever lies between its elements.
  [[nodiscard]] std::span<const std::byte> extent() const;
};

/// Whether it is exactly an `int` or a `float`, which is much the quickest thing to ask.
inline bool is_plain_number(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr());
}

/// Whether it is a TextureObject or a SurfaceObject of CuPy's. Its `ptr` is the handle.
bool is_texture(nb::handle value);

/// The ordinal of an integer, a `torch.device` or a `cupy.cuda.Device`; `infer_device` for None.
int device_of(nb::handle device);

/// Reads the arrays of one call, and works out its stream from them.
class ArrayReader {
 public:
  /// `stream` is None, an address, or a stream of PyTorch's, CuPy's or cuda.core's.
  explicit ArrayReader(nb::handle stream = Py_None);

  /// Nothing if it is no array. The memory stays valid for as long as this and the object do.
  std::optional<Array> read(nb::handle object, const char* name = "an argument");

  /// The stream that was given; else the current one of the first array's library; else PyTorch's
  /// or CuPy's, if it is in use. DLPack arrays have been made ready for it.
  Stream stream(int device);
  /// Null unless one was given.
  [[nodiscard]] Stream given_stream() const { return given_; }

 private:
  Array read_tensor(nb::handle object, const char* name);
  Array read_dlpack(nb::handle object, const char* name);

  Stream given_ = nullptr;
  std::optional<Stream> stream_;
  std::vector<std::shared_ptr<void>> views_;
};

}  // namespace opforge::python
