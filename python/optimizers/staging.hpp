#pragma once

#include <initializer_list>
#include <vector>

#include "python/optimizers/overlap.hpp"
#include "python/tensor.hpp"

namespace opforge::python {

/// Lets an elementwise op treat rows of tensors of floats or bytes, of any strides, as flat arrays.
/// It does not keep the tensors alive.
class Staging {
 public:
  struct Operand {
    /// May be null.
    Tensor* tensor;
    bool written;
  };

  void reserve(std::size_t rows);

  /// Afterwards the operands' elements lie in the same order in memory. Mostly they do already, as
  /// when all are channels-last. Otherwise those that are not contiguous are replaced by copies,
  /// and so is always one with the negative bit.
  void add_row(std::initializer_list<Operand> operands);
  /// A tensor that the last row also writes, where it lies.
  void add_written(nb::handle tensor) { in_place_.push_back({Version(tensor), rows_ - 1}); }

  /// The rows that cannot be updated at the same time as all others, in ascending order.
  [[nodiscard]] std::vector<std::size_t> overlapping_rows() const {
    return python::overlapping_rows(written_, read_);
  }

  /// Call these around the update of the rows from `first` up to `last`. The copies of written
  /// tensors are filled only now, since an earlier update may have changed the same memory.
  void before_update(std::size_t first, std::size_t last) const;
  void after_update(std::size_t first, std::size_t last) const;

 private:
  struct InPlace {
    Version version;
    std::size_t row;
  };
  struct Copied {
    nb::object original;
    nb::object copy;
    std::size_t row;
  };

  void replace_by_copy(const Operand& operand, std::size_t row);

  std::size_t rows_ = 0;
  std::vector<Extent> written_;
  std::vector<Extent> read_;
  /// The tensors that are written, in the order of their rows.
  std::vector<InPlace> in_place_;
  std::vector<Copied> copied_;
  std::vector<nb::object> read_copies_;
};

}  // namespace opforge::python
