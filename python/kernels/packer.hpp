#pragma once

#include "python/kernels/array.hpp"
#include "python/kernels/records.hpp"

namespace opforge::python {

/// Writes Python values as a kernel's parameters take them. Each error names the slot.
class Packer {
 public:
  /// Says where a value is within an argument, at no cost until there is an error.
  struct Trail {
    const detail::Slot& slot;
    /// Its place among the parameters, or in its array.
    std::size_t index = 0;
    const Trail* outer = nullptr;

    [[nodiscard]] std::string text() const;
  };

  /// `device` may be `infer_device`. With `strided`, arrays need not be contiguous.
  Packer(ArrayReader& reader, RecordChecker& records, int device, bool strided)
      : reader_(reader), records_(records), device_(device), strided_(strided) {}

  /// `destination` has `trail.slot.size` bytes, all zero.
  void pack(const Trail& trail, nb::handle value, std::byte* destination);
  void pack(const Trail& trail, const Array& array, std::byte* destination);

  /// That of the arrays so far, or as it was given.
  [[nodiscard]] int device() const { return device_; }
  /// The PyTorch tensors so far that the kernel may write to.
  [[nodiscard]] const std::vector<nb::handle>& writable_tensors() const { return writable_; }
  /// From now on, each array is added to the list.
  void list_arrays_in(std::vector<Array>& list) { listed_ = &list; }

 private:
  bool pack_bytes(const Trail& trail, nb::handle value, std::byte* destination);
  void pack_members(const Trail& trail, nb::handle value, std::byte* destination);
  void pack_elements(const Trail& trail, nb::handle value, std::byte* destination);

  ArrayReader& reader_;
  RecordChecker& records_;
  int device_;
  bool strided_;
  /// The array that decided the device, if one did.
  const detail::Slot* first_ = nullptr;
  /// An attribute may be an array that nothing else holds.
  std::vector<nb::object> kept_;
  std::vector<nb::handle> writable_;
  std::vector<Array>* listed_ = nullptr;
};

/// Raises TypeError or ValueError: the slot's name, and then the reason.
[[noreturn]] void refuse(const Packer::Trail& trail, const detail::Misfit& misfit);

}  // namespace opforge::python
