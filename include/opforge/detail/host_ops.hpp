#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "opforge/export.hpp"

// async_io and utils, for the Python module.

namespace opforge::internal {
class IoQueue;
class IoRequest;
}  // namespace opforge::internal

namespace opforge::detail {

struct IoSettings {
  std::size_t block_size = 0;
  /// How many blocks each thread has in flight.
  std::size_t queue_depth = 0;
  std::size_t threads = 0;
};

struct Transfer {
  bool writes = false;
  std::span<std::byte> memory{};
  std::filesystem::path path{};
  /// An open file, in place of the path.
  int descriptor = -1;
  std::uint64_t offset = 0;
};

/// Its destructor waits, so that the memory can be freed after it.
class OPFORGE_API PendingTransfer {
 public:
  explicit PendingTransfer(std::shared_ptr<internal::IoRequest> request);
  PendingTransfer(PendingTransfer&&) = default;
  PendingTransfer& operator=(PendingTransfer&&) = delete;
  ~PendingTransfer();

  /// Throws `io` unless every byte was moved.
  void wait() const;

 private:
  std::shared_ptr<internal::IoRequest> request_;
};

/// Moves bytes between memory and files in the background. Threads may share it.
class OPFORGE_API AsyncIo {
 public:
  explicit AsyncIo(const IoSettings& settings);

  /// Waits first for the earlier transfers whose result depends on the order of the two.
  [[nodiscard]] PendingTransfer start(const Transfer& transfer) const;

 private:
  std::shared_ptr<internal::IoQueue> queue_;
};

/// Keeps the pages in RAM. Where the limit on locked memory forbids that, it warns once.
OPFORGE_API void lock_in_memory(std::span<std::byte> memory);
OPFORGE_API void unlock_in_memory(std::span<std::byte> memory);

/// Copies the parts one after the other, on the CPU ops' threads. None may overlap the destination.
OPFORGE_API void concatenate(std::byte* destination,
                             std::span<const std::span<const std::byte>> parts);

}  // namespace opforge::detail
