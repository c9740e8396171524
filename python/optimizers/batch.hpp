#pragma once

#include <map>
#include <vector>

#include "opforge/opforge.hpp"
#include "python/optimizers/staging.hpp"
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

 protected:
  /// Its entries point into these lists' tensors, which may be the caller's temporaries.
  void keep(std::initializer_list<nb::object> lists) { lists_.assign(lists); }

 private:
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
    for (const auto& [device, part] : by_device_) {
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
    return found == by_device_.end() ? std::span<const Entry>() : found->second.entries;
  }

 protected:
  /// Adds a row of tensors on one device. `make_entry` is called once they have been laid flat.
  /// `expected` is how many rows there will be in all.
  Staging& add(std::initializer_list<Staging::Operand> operands, std::size_t expected,
               const auto& make_entry) {
    Part& part = by_device_[operands.begin()->tensor->device];
    if (part.entries.empty()) {
      part.entries.reserve(expected);
      part.staging.reserve(expected);
    }
    part.staging.add_row(operands);
    part.entries.push_back(make_entry());
    return part.staging;
  }

  /// Call it after the last row. Returns whether any two rows share memory that is written.
  bool find_overlaps() {
    bool any = false;
    for (auto& [device, part] : by_device_) {
      part.overlapping_rows = part.staging.overlapping_rows();
      any |= !part.overlapping_rows.empty();
    }
    return any;
  }

  void clear() { by_device_.clear(); }

  /// Calls `update(entries, index of the first)` without the GIL. That is one call for all of the
  /// device's entries, unless some overlap: those take turns, as in PyTorch's loop over parameters.
  void update_on(int device, const auto& update) const {
    const auto found = by_device_.find(device);
    if (found == by_device_.end()) {
      return;
    }
    const Part& part = found->second;
    const std::vector<std::size_t>& overlapping = part.overlapping_rows;
    for (std::size_t first = 0, turn = 1; first < part.entries.size(); ++turn) {
      const std::size_t last = turn < overlapping.size() ? overlapping[turn] : part.entries.size();
      part.staging.before_update(first, last);
      {
        const nb::gil_scoped_release unlocked;
        update(std::span(part.entries).subspan(first, last - first), first);
      }
      part.staging.after_update(first, last);
      first = last;
    }
  }

 private:
  struct Part {
    std::vector<Entry> entries;
    Staging staging;
    std::vector<std::size_t> overlapping_rows;
  };

  std::map<int, Part> by_device_;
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
void bind_lion(nb::module_& module);

}  // namespace opforge::python
