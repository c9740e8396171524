#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <optional>

#include "python/tensor.hpp"

namespace opforge::python {

/// Reads tensors through PyTorch's stable C interface, which is looked up in the running process.
/// That takes a fraction of the time of asking through Python or DLPack.
class TorchAbi {
 public:
  /// Nothing if this PyTorch lacks a function, or does not lay out its objects as expected.
  static std::optional<TorchAbi> find(nb::handle torch);

  /// False for whatever is out of the ordinary, which Python must then read or explain.
  bool read(Tensor& tensor) const;
  bool read_shape(nb::handle object, Shape& shape) const;
  void prefetch(nb::handle object, Tensor::Part part) const;

 private:
  /// The functions take the address of an `at::Tensor`, and return 0 for success.
  template <typename Result>
  using Getter = std::int32_t (*)(const void* tensor, Result* result);

  /// The `at::Tensor` inside the object; null unless it is exactly a Tensor or a Parameter.
  [[nodiscard]] const void* const* handle_of(nb::handle object) const;

  std::array<nb::object, 2> types_;
  Getter<std::int32_t> layout_ = nullptr;
  Getter<std::int32_t> device_type_ = nullptr;
  Getter<std::int32_t> device_index_ = nullptr;
  Getter<std::int32_t> dtype_ = nullptr;
  Getter<std::int64_t> count_ = nullptr;
  Getter<std::int64_t> rank_ = nullptr;
  Getter<std::int64_t*> sizes_ = nullptr;
  Getter<bool> contiguous_ = nullptr;
  Getter<void*> data_ = nullptr;
  std::int32_t strided_ = 0;
  std::int32_t cpu_ = 0;
  std::int32_t cuda_ = 0;
  /// In the order of Tensor::Element.
  std::array<std::int32_t, 6> dtypes_{};
};

}  // namespace opforge::python
