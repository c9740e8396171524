#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "opforge/launch.hpp"

namespace opforge::internal {

/// Names a pointer in an error, at no cost until there is one: `argument 2`, `tensors[5].grad`.
struct PointerName {
  const char* prefix = "";
  std::size_t index = 0;
  /// Null if the prefix is the whole name.
  const char* suffix = nullptr;

  [[nodiscard]] std::string text() const;
};

/// Works out which device a call is for, from its pointers and its stream.
class Placement {
 public:
  /// `device` may be `infer_device`. Otherwise the caller's word is taken, and pointers are
  /// ignored.
  explicit Placement(int device) : device_(device), inferring_(device == infer_device) {}

  /// Throws if the pointer is on another device than an earlier one. False if CUDA does not know
  /// the memory at all.
  bool add(const void* pointer, const PointerName& name);

  /// Throws if `stream` belongs to another device.
  [[nodiscard]] int device(Stream stream) const;

 private:
  int device_;
  bool inferring_;
  PointerName first_;

  /// The allocations met most recently. Tensors mostly lie side by side in a few large ones, and a
  /// pointer into one of these needs no question to the driver.
  struct Allocation {
    std::uintptr_t start = 0;
    std::size_t size = 0;
  };
  std::array<Allocation, 8> known_{};
  std::size_t known_count_ = 0;
};

}  // namespace opforge::internal
