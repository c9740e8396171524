#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <optional>

#include "python/tensor.hpp"

namespace opforge::python {

/// Reads tensors through PyTorch's stable C interface, which is looked up in the running process.
/// That takes a fraction of the time of asking through Python or DLPack. The interface has nothing
/// for the lazy bits, which two functions of the C++ library give, or for the version counter.
class TorchAbi {
 public:
  /// Nothing if this PyTorch does not lay out its objects as expected.
  static std::optional<TorchAbi> find(nb::handle torch);

  /// Whether this PyTorch has all that `read` needs.
  [[nodiscard]] bool can_read() const { return can_read_; }

  /// These are false if a function is lacking, and for whatever is out of the ordinary. Python must
  /// then do it, or explain.
  bool read(Tensor& tensor) const;
  bool read_geometry(nb::handle object, Geometry& geometry) const;
  bool read_bits(Tensor& tensor) const;
  /// The counter is null if the tensor has none.
  bool find_counter(nb::handle object, std::uint32_t*& counter) const;

  void prefetch(nb::handle object, Tensor::Part part) const;

 private:
  /// The functions take the address of an `at::Tensor`, and return 0 for success.
  template <typename Result>
  using Getter = std::int32_t (*)(const void* tensor, Result* result);

  /// The `at::Tensor` inside the object; null unless it is exactly a Tensor or a Parameter.
  [[nodiscard]] const void* const* handle_of(nb::handle object) const;

  void bind_c_functions(void* library);
  void bind_cpp_functions(void* library);
  void locate_counters(nb::handle torch);

  std::array<nb::object, 2> types_;
  /// How many words after the object's header the `at::Tensor` lies.
  std::size_t handle_word_ = 0;

  bool has_cpp_functions_ = false;
  bool (*is_neg_)(const void* tensor) = nullptr;
  bool (*is_conj_)(const void* tensor) = nullptr;

  /// Which word of a tensor's record points to its version; 0 if that is not known.
  std::size_t version_word_ = 0;

  bool can_read_ = false;
  Getter<std::int32_t> layout_ = nullptr;
  Getter<std::int32_t> device_type_ = nullptr;
  Getter<std::int32_t> device_index_ = nullptr;
  Getter<std::int32_t> dtype_ = nullptr;
  Getter<std::int64_t> count_ = nullptr;
  Getter<std::int64_t> rank_ = nullptr;
  Getter<std::int64_t*> sizes_ = nullptr;
  Getter<std::int64_t*> strides_ = nullptr;
  Getter<bool> contiguous_ = nullptr;
  Getter<void*> data_ = nullptr;
  std::int32_t strided_ = 0;
  std::int32_t cpu_ = 0;
  std::int32_t cuda_ = 0;
  /// In the order of Tensor::Element.
  std::array<std::int32_t, 7> dtypes_{};
};

}  // namespace opforge::python
