#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace opforge::internal {

class IoRequest;

/// One read or write.
struct IoBlock {
  IoRequest* request = nullptr;
  int descriptor = -1;
  bool writes = false;
  std::span<std::byte> memory{};
  std::uint64_t offset = 0;
  /// The bytes moved, which may be fewer than asked for; or minus the errno.
  std::int64_t result = 0;

  /// Does it on this thread.
  void perform();
};

/// How one thread hands blocks to the kernel.
class IoChannel {
 public:
  IoChannel() = default;
  IoChannel(const IoChannel&) = delete;
  IoChannel& operator=(const IoChannel&) = delete;
  virtual ~IoChannel() = default;

  /// The most blocks that may be in flight.
  [[nodiscard]] virtual std::size_t depth() const = 0;
  /// Starts `blocks`, and waits until one of those in flight is over. Leaves in `blocks` all that
  /// are, with their results.
  virtual void exchange(std::vector<IoBlock>& blocks) = 0;
};

/// On io_uring. Null where the kernel lacks or forbids that.
std::unique_ptr<IoChannel> ring_channel(std::size_t depth);
/// One block at a time, with pread and pwrite.
std::unique_ptr<IoChannel> blocking_channel();

}  // namespace opforge::internal
