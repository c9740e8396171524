#include "ops/async_io/request.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

/// What O_DIRECT asks of memory on most disks. One that asks more refuses, and gets the cache.
constexpr std::uintptr_t direct_alignment = 512;

File open_for(const Transfer& transfer) {
  const int access = transfer.writes ? O_WRONLY : O_RDONLY;
  if (transfer.descriptor < 0) {
    return File::open(transfer.path, transfer.writes ? access | O_CREAT : access, 0600);
  }
  const int flags = ::fcntl(transfer.descriptor, F_GETFL);
  if (flags < 0 || ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != access)) {
    fail(ErrorCode::invalid_argument, "async_io: descriptor {} is not open for {}",
         transfer.descriptor, transfer.writes ? "writing" : "reading");
  }
  // Unlike a duplicate, this has flags of its own: O_APPEND would ignore the offset.
  return File::open(formatted("/proc/self/fd/{}", transfer.descriptor), access);
}

bool overlap(std::uint64_t first, std::size_t first_size, std::uint64_t second,
             std::size_t second_size) {
  return std::max(first, second) < std::min(first + first_size, second + second_size);
}

std::uintptr_t address_of(std::span<std::byte> memory) {
  return reinterpret_cast<std::uintptr_t>(memory.data());
}

}  // namespace

IoRequest::IoRequest(const Transfer& transfer)
    : writes_(transfer.writes),
      memory_(transfer.memory),
      offset_(transfer.offset),
      name_(transfer.descriptor < 0
                ? transfer.path.native()
                : real_path(formatted("/proc/self/fd/{}", transfer.descriptor)).native()),
      file_(open_for(transfer)),
      identity_(file_.status()),
      process_(::getpid()) {}

bool IoRequest::conflicts_with(const IoRequest& other) const {
  const bool in_file = (writes_ || other.writes_) && identity_.st_dev == other.identity_.st_dev &&
                       identity_.st_ino == other.identity_.st_ino &&
                       overlap(offset_, memory_.size(), other.offset_, other.memory_.size());
  const bool in_memory =
      (!writes_ || !other.writes_) &&
      overlap(address_of(memory_), memory_.size(), address_of(other.memory_), other.memory_.size());
  return in_file || in_memory;
}

void IoRequest::begin() {
  const std::uint64_t end = offset_ + memory_.size();
  if (const std::uint64_t size = file_.size(); end > size && !memory_.empty()) {
    if (!writes_) {
      fail_short(size);
    }
    reserve(end);
  }
  next_ = std::min((offset_ + io_page_size - 1) / io_page_size * io_page_size, end);
  end_ = std::max(end / io_page_size * io_page_size, next_);
  set_direct(false);
  for (IoBlock block : {block_at(offset_, next_), block_at(end_, end)}) {
    for (bool more = !block.memory.empty(); more; more = advance(block)) {
      block.perform();
    }
  }
  if (has_blocks() && address_of(block_at(next_, end_).memory) % direct_alignment == 0) {
    set_direct(true);
  }
  log_debug("async_io {} {} bytes of {}{}", writes_ ? "writes" : "reads", memory_.size(), name_,
            direct_ ? " with O_DIRECT" : "");
}

/// File systems do direct writes past the end of a file one at a time.
void IoRequest::reserve(std::uint64_t end) const {
  const auto size = static_cast<off_t>(file_.size());
  const off_t start = std::max(size, static_cast<off_t>(offset_));
  if (::fallocate(file_.descriptor(), 0, start, static_cast<off_t>(end) - start) == 0) {
    return;
  }
  // After any other failure, the writes themselves show whether there is room.
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
    fail_io("write", name_);
  }
}

void IoRequest::set_direct(bool direct) {
  // This also clears the O_NONBLOCK that the file was opened with.
  direct_ = ::fcntl(file_.descriptor(), F_SETFL, direct ? O_DIRECT : 0) == 0 && direct;
}

IoBlock IoRequest::block_at(std::uint64_t from, std::uint64_t to) {
  return {this, file_.descriptor(), writes_, memory_.subspan(from - offset_, to - from), from};
}

IoBlock IoRequest::take_block(std::size_t size) {
  ++blocks_out_;
  const std::uint64_t from = std::exchange(next_, std::min(next_ + size, end_));
  return block_at(from, next_);
}

bool IoRequest::advance(IoBlock& block) {
  if (block.result > 0) {
    block.memory = block.memory.subspan(block.result);
    block.offset += block.result;
    return !block.memory.empty();
  }
  // EFAULT is the answer for memory that cannot be pinned, as some of CUDA's.
  const bool refused = block.result == -EINVAL || block.result == -EFAULT;
  if (refused && direct_) {
    set_direct(false);
    refusals_allowed_ = blocks_out_;
  }
  if (refused && refusals_allowed_ > 0) {
    --refusals_allowed_;
    return true;
  }
  if (block.result == -EINTR || block.result == -EAGAIN) {
    return true;
  }
  if (block.result == 0 && !writes_) {
    fail_short(file_.size());
  }
  fail_io(writes_ ? "write" : "read", name_,
          block.result == 0 ? ENOSPC : static_cast<int>(-block.result));
}

bool IoRequest::absorb(IoBlock& block) {
  try {
    if (!failure_ && advance(block)) {
      return true;
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
  --blocks_out_;
  return false;
}

void IoRequest::fail_short(std::uint64_t file_size) const {
  fail(ErrorCode::io, "cannot read {} bytes at offset {} of {}: the file has only {}",
       memory_.size(), offset_, name_, file_size);
}

void IoRequest::finish() {
  try {
    file_.close();
  } catch (...) {
    failure_ = failure_ ? failure_ : std::current_exception();
  }
  finished_ = true;
  finished_.notify_all();
}

void IoRequest::settle() const {
  if (::getpid() == process_) {
    finished_.wait(false);
  }
}

void IoRequest::wait() const {
  settle();
  if (!finished_) {
    fail(ErrorCode::io, "cannot wait for {}: the transfer belongs to the process that forked this",
         name_);
  }
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

}  // namespace opforge::internal
