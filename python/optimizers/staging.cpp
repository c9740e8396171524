#include "python/optimizers/staging.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

namespace opforge::python {
namespace {

/// Whether the elements fill a run of memory, each once, in whatever order.
bool is_dense(Axes axes) {
  std::ranges::sort(axes);
  std::int64_t span = 1;
  return std::ranges::all_of(axes, [&](const auto& axis) {
    return axis.first == std::exchange(span, span * axis.second);
  });
}

bool lie_alike(std::initializer_list<Staging::Operand> operands) {
  bool contiguous = true;
  for (const auto& [tensor, written] : operands) {
    if (tensor != nullptr && tensor->is_lazy) {
      return false;
    }
    contiguous &= tensor == nullptr || tensor->contiguous;
  }
  if (contiguous) {
    return true;
  }
  const Axes first = operands.begin()->tensor->axes();
  return is_dense(first) && std::ranges::all_of(operands, [&](const auto& operand) {
           return operand.tensor == nullptr || operand.tensor->axes() == first;
         });
}

/// `span` is in elements.
Extent extent_of(const Tensor& tensor, std::int64_t span, std::size_t row) {
  const auto begin = std::bit_cast<std::uintptr_t>(tensor.data);
  const bool is_byte =
      tensor.element == Tensor::Element::int8 || tensor.element == Tensor::Element::uint8;
  const int wider = tensor.element == Tensor::Element::fp32 ? 4 : 2;
  return {begin, begin + span * (is_byte ? 1 : wider), row};
}

template <typename Item>
std::span<const Item> in_rows(const std::vector<Item>& items, std::size_t first, std::size_t last) {
  return {std::ranges::lower_bound(items, first, {}, &Item::row),
          std::ranges::lower_bound(items, last, {}, &Item::row)};
}

}  // namespace

void Staging::reserve(std::size_t rows) {
  constexpr std::size_t usually_written = 3;
  written_.reserve(usually_written * rows);
  in_place_.reserve(usually_written * rows);
  read_.reserve(rows);
}

void Staging::add_row(std::initializer_list<Operand> operands) {
  const std::size_t row = rows_++;
  const bool alike = lie_alike(operands);
  for (const Operand& operand : operands) {
    const Tensor* tensor = operand.tensor;
    if (tensor == nullptr) {
      continue;
    }
    if (!alike && (!tensor->contiguous || tensor->is_lazy)) {
      replace_by_copy(operand, row);
      continue;
    }
    if (tensor->count > 0) {
      (operand.written ? written_ : read_).push_back(extent_of(*tensor, tensor->count, row));
    }
    if (operand.written) {
      add_written(tensor->object);
    }
  }
}

void Staging::replace_by_copy(const Operand& operand, std::size_t row) {
  Tensor& tensor = *operand.tensor;
  const nb::object original = tensor.object.attr("detach")();
  const nb::object copy = original.attr("new_empty")(original.attr("shape"));
  if (operand.written) {
    tensor.require_writable();
    std::int64_t span = 1;
    for (const auto& [stride, size] : tensor.axes()) {
      span += stride * (size - 1);
    }
    if (tensor.count > 0) {
      written_.push_back(extent_of(tensor, span, row));
    }
    copied_.push_back({original, copy, row});
  } else {
    read_copies_.push_back(copy);
    copy.attr("copy_")(original);
  }
  tensor = Tensor::of(copy, tensor.name);
}

void Staging::before_update(std::size_t first, std::size_t last) const {
  for (const auto& [original, copy, row] : in_rows(copied_, first, last)) {
    copy.attr("copy_")(original);
  }
}

void Staging::after_update(std::size_t first, std::size_t last) const {
  constexpr std::size_t ahead = 16;
  const std::span written = in_rows(in_place_, first, last);
  for (std::size_t at = 0; at < written.size(); ++at) {
    if (at + ahead < written.size()) {
      written[at + ahead].version.prefetch();
    }
    written[at].version.bump();
  }
  for (const auto& [original, copy, row] : in_rows(copied_, first, last)) {
    original.attr("copy_")(copy);
  }
}

}  // namespace opforge::python
