#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

namespace nb = nanobind;

/// Keeps the present memory of a PyTorch storage on the host allocated for as long as it lives.
///
/// A reference to the storage does not: `resize_` and `share_memory_` give the same storage other
/// memory and free the old. PyTorch has no call to prevent that. So the function that the storage
/// frees its memory with is replaced, for the time of the hold, by one that puts it off.
class StorageHold {
 public:
  /// `storage` is a `torch.UntypedStorage`.
  explicit StorageHold(nb::object storage);
  StorageHold(const StorageHold&) = delete;
  StorageHold& operator=(const StorageHold&) = delete;
  ~StorageHold();

  /// False if this PyTorch does not lay out a storage as expected. Nothing is held then.
  [[nodiscard]] bool is_effective() const { return owner_ != nullptr; }

  /// How a storage owns its memory: it frees `data` by calling `deleter(context)`.
  struct Owner {
    void* data;
    void (*deleter)(void*);
    void* context;
  };

 private:
  nb::object storage_;
  Owner* owner_ = nullptr;
  /// Null if there is nothing to hold.
  void* context_ = nullptr;
};

void bind_storage_hold(nb::module_& module);

}  // namespace opforge::python
