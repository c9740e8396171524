#pragma once

#include <algorithm>

#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {

using Bytes = std::vector<std::byte>;

/// Device memory that is NaN in every dtype, and goes on a little past its end.
class Guarded {
 public:
  explicit Guarded(std::size_t size) : size_(size), buffer_(on_gpu(Bytes(size + guard, poison))) {}

  [[nodiscard]] void* data() const { return buffer_.data<void>(); }
  [[nodiscard]] Bytes read() const { return from_gpu<std::byte>(buffer_, size_); }
  [[nodiscard]] bool is_untouched_from(std::size_t start) const {
    const Bytes all = from_gpu<std::byte>(buffer_, size_ + guard);
    return std::all_of(all.begin() + start, all.end(), [](std::byte at) { return at == poison; });
  }
  [[nodiscard]] bool is_guard_whole() const { return is_untouched_from(size_); }

 private:
  static constexpr std::size_t guard = 4096;
  static constexpr std::byte poison{0xff};

  std::size_t size_;
  DeviceBuffer buffer_;
};

}  // namespace opforge::internal
