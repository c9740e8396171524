#pragma once

#include <map>
#include <vector>

#include "opforge/opforge.hpp"
#include "python/tensor.hpp"

namespace opforge::python {

/// The process's builder. It reads the OPFORGE_* variables on first use.
const Builder& builder();

/// An op's tensors, checked and laid flat, for one step. Making a batch changes nothing, so an
/// optimizer makes one for each group before it steps any.
class Batch {
 public:
  Batch() = default;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  virtual ~Batch() = default;

  /// The devices that it has tensors on, in ascending order.
  [[nodiscard]] virtual std::vector<int> devices() const = 0;
  virtual void add_gradients(int device, std::vector<Gradient>& gradients) const = 0;

  /// Call it after the step on the last device.
  virtual void finish() const { staging_.write_back(); }

 protected:
  Staging& staging() { return staging_; }
  /// Its entries point into these lists' tensors, which may be the caller's temporaries.
  void keep(std::initializer_list<nb::object> lists) { lists_.assign(lists); }

 private:
  Staging staging_;
  std::vector<nb::object> lists_;
};

inline DType grad_dtype_of(const auto& tensor) {
  if constexpr (requires { tensor.grad_dtype; }) {
    return tensor.grad_dtype.value_or(tensor.dtype);
  } else {
    return tensor.dtype;
  }
}

template <typename Entry>
class BatchOf : public Batch {
 public:
  [[nodiscard]] std::vector<int> devices() const override {
    std::vector<int> found;
    found.reserve(by_device_.size());
    for (const auto& [device, entries] : by_device_) {
      found.push_back(device);
    }
    return found;
  }

  void add_gradients(int device, std::vector<Gradient>& gradients) const override {
    for (const Entry& entry : on(device)) {
      gradients.push_back({entry.grad, entry.count, grad_dtype_of(entry)});
    }
  }

  [[nodiscard]] std::span<const Entry> on(int device) const {
    const auto found = by_device_.find(device);
    return found == by_device_.end() ? std::span<const Entry>() : found->second;
  }

 protected:
  /// `expected` is how many entries there will be in all.
  void add(int device, const Entry& entry, std::size_t expected) {
    auto& entries = by_device_[device];
    entries.reserve(expected);
    entries.push_back(entry);
  }

 private:
  std::map<int, std::vector<Entry>> by_device_;
};

/// Parallel lists of tensors, one row for each parameter.
class Columns {
 public:
  Columns(const nb::list& params, nb::handle describe) : params_(params), describe_(describe) {}

  [[nodiscard]] std::size_t rows() const { return params_.size(); }
  [[nodiscard]] ArgumentName name(const char* role, std::size_t row) const {
    return {role, row, describe_};
  }
  [[nodiscard]] Tensor param(std::size_t row) const {
    return Tensor::of(params_[row], name("param", row));
  }

  /// Raises unless `column` has an item for each parameter.
  [[nodiscard]] nb::object item(const nb::list& column, const char* role, std::size_t row) const;
  /// The tensor that goes with `param`, on its device and of its size.
  [[nodiscard]] Tensor beside(const Tensor& param, const nb::list& column, const char* role) const;
  /// The same, or nothing where the column is empty or holds None.
  [[nodiscard]] std::optional<Tensor> maybe_beside(const Tensor& param, const nb::list& column,
                                                   const char* role) const;

 private:
  const nb::list& params_;
  nb::handle describe_;
};

/// Raises TypeError unless `tensor` has the dtype of `other` or, with `or_fp32`, is fp32.
void require_dtype_of(const Tensor& tensor, const Tensor& other, bool or_fp32 = false);

/// A contiguous fp32 tensor on `device`, as scratch memory.
std::span<float> workspace_of(nb::handle object, int device);

void bind_batch(nb::module_& module);
void bind_adam(nb::module_& module);
void bind_lamb(nb::module_& module);
void bind_adagrad(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_transformer(nb::module_& module);
void bind_quantizer(nb::module_& module);
void bind_host_ops(nb::module_& module);

}  // namespace opforge::python
