#pragma once

#include <atomic>
#include <exception>
#include <span>
#include <string>

#include "ops/async_io/channel.hpp"
#include "support/file.hpp"

namespace opforge::internal {

/// What a page cache and every disk can share a file in.
inline constexpr std::size_t io_page_size = 4096;

struct Transfer {
  bool writes = false;
  std::span<std::byte> memory{};
  Path path{};
  /// An open file, in place of the path.
  int descriptor = -1;
  std::uint64_t offset = 0;
};

/// A transfer on its way. The whole pages in its middle are handed out in blocks, which bypass the
/// page cache where the memory and the file system allow. The parts of a page at its ends go
/// through the cache.
class IoRequest {
 public:
  /// Opens the file.
  explicit IoRequest(const Transfer& transfer);

  /// Whether the result depends on which of the two goes first.
  [[nodiscard]] bool conflicts_with(const IoRequest& other) const;
  /// Moves the ends, and makes the middle ready. Throws if the file is too short or cannot grow.
  void begin();

  // These are called under one lock.
  [[nodiscard]] bool has_blocks() const { return next_ < end_ && !failure_; }
  IoBlock take_block(std::size_t size);
  /// Takes a block's result. True if the block has been changed, and is to be done again.
  bool absorb(IoBlock& block);
  [[nodiscard]] bool is_over() const { return blocks_out_ == 0 && !has_blocks(); }

  /// Closes the file and wakes those who wait.
  void finish();
  /// Returns once the memory is no longer in use.
  void settle() const;
  /// Also throws the failure, if any.
  void wait() const;

 private:
  [[nodiscard]] IoBlock block_at(std::uint64_t from, std::uint64_t to);
  /// Throws unless the block is done or can go on.
  bool advance(IoBlock& block);
  void reserve(std::uint64_t end) const;
  void set_direct(bool direct);
  [[noreturn]] void fail_short(std::uint64_t file_size) const;

  bool writes_;
  std::span<std::byte> memory_;
  std::uint64_t offset_;
  std::string name_;
  File file_;
  FileStatus identity_;
  pid_t process_;

  /// What is left of the middle, as offsets in the file.
  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
  std::size_t blocks_out_ = 0;
  bool direct_ = false;
  /// How many more refusals may be of blocks that were started with O_DIRECT.
  std::size_t refusals_allowed_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> finished_ = false;
};

}  // namespace opforge::internal
