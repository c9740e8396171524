#include "ops/async_io/channel.hpp"

#include <liburing.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <numeric>
#include <system_error>
#include <thread>

#include "support/log.hpp"

namespace opforge::internal {
namespace {

class BlockingChannel final : public IoChannel {
 public:
  [[nodiscard]] std::size_t depth() const override { return 1; }
  void exchange(std::vector<IoBlock>& blocks) override {
    for (IoBlock& block : blocks) {
      block.perform();
    }
  }
};

class RingChannel final : public IoChannel {
 public:
  explicit RingChannel(std::size_t depth)
      : slots_(depth), free_slots_(depth), problem_(-io_uring_queue_init(depth, &ring_, 0)) {
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
    has_ring_ = problem_ == 0;
    if (has_ring_) {
      problem_ = try_out();
    }
  }
  ~RingChannel() override {
    if (has_ring_) {
      io_uring_queue_exit(&ring_);
    }
  }

  /// An errno, or 0.
  [[nodiscard]] int problem() const { return problem_; }
  [[nodiscard]] std::size_t depth() const override { return slots_.size(); }

  void exchange(std::vector<IoBlock>& blocks) override {
    if (problem_ == 0) {
      const std::size_t taken = submit(blocks);
      blocks.erase(blocks.begin(), blocks.begin() + static_cast<std::ptrdiff_t>(taken));
    }
    for (IoBlock& refused : blocks) {
      refused.perform();
    }
    for (reap(blocks); blocks.empty(); reap(blocks)) {
      io_uring_cqe* completion = nullptr;
      if (problem_ != 0 || io_uring_wait_cqe(&ring_, &completion) < 0) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
    }
  }

 private:
  /// A filter may allow a ring and forbid its use, and before Linux 5.6 it has no plain read.
  int try_out() {
    io_uring_prep_read(io_uring_get_sqe(&ring_), -1, nullptr, 0, 0);
    const int submitted = io_uring_submit(&ring_);
    io_uring_cqe* completion = nullptr;
    if (const int result = submitted < 0 ? submitted : io_uring_wait_cqe(&ring_, &completion);
        result < 0) {
      return -result;
    }
    const bool knows_read = completion->res == -EBADF;
    io_uring_cqe_seen(&ring_, completion);
    return knows_read ? 0 : ENOSYS;
  }

  /// How many the kernel took. If not all, the ring is never entered again: it still lists the
  /// rest.
  std::size_t submit(const std::vector<IoBlock>& blocks) {
    for (const IoBlock& block : blocks) {
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      if (block.writes) {
        io_uring_prep_write(entry, block.descriptor, block.memory.data(), block.memory.size(),
                            block.offset);
      } else {
        io_uring_prep_read(entry, block.descriptor, block.memory.data(), block.memory.size(),
                           block.offset);
      }
      entry->user_data = free_slots_.back();
      slots_[free_slots_.back()] = block;
      free_slots_.pop_back();
    }
    std::size_t taken = 0;
    while (taken < blocks.size() && problem_ == 0) {
      if (const int result = io_uring_submit(&ring_); result > 0) {
        taken += result;
      } else if (result != -EINTR) {
        problem_ = result == 0 ? EAGAIN : -result;
        log_debug("async_io gives up a ring: {}", std::generic_category().message(problem_));
      }
    }
    return taken;
  }

  void reap(std::vector<IoBlock>& blocks) {
    io_uring_cqe* completion = nullptr;
    while (io_uring_cq_ready(&ring_) > 0 && io_uring_peek_cqe(&ring_, &completion) == 0) {
      blocks.push_back(slots_[completion->user_data]);
      blocks.back().result = completion->res;
      free_slots_.push_back(completion->user_data);
      io_uring_cqe_seen(&ring_, completion);
    }
  }

  io_uring ring_{};
  std::vector<IoBlock> slots_;
  std::vector<std::size_t> free_slots_;
  int problem_;
  bool has_ring_ = false;
};

}  // namespace

void IoBlock::perform() {
  const auto at = static_cast<off_t>(offset);
  result = writes ? ::pwrite(descriptor, memory.data(), memory.size(), at)
                  : ::pread(descriptor, memory.data(), memory.size(), at);
  if (result < 0) {
    result = -errno;
  }
}

std::unique_ptr<IoChannel> ring_channel(std::size_t depth) {
  auto channel = std::make_unique<RingChannel>(depth);
  if (channel->problem() != 0) {
    log_debug("async_io cannot use io_uring: {}",
              std::generic_category().message(channel->problem()));
    return nullptr;
  }
  return channel;
}

std::unique_ptr<IoChannel> blocking_channel() {
  return std::make_unique<BlockingChannel>();
}

}  // namespace opforge::internal
