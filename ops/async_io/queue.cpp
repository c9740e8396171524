#include "ops/async_io/queue.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>
#include <tuple>

#include "support/error.hpp"
#include "support/fork.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

/// Without io_uring, each block in flight takes a thread.
constexpr std::size_t most_blocking_threads = 64;

std::vector<std::unique_ptr<IoChannel>> channels_for(const IoSettings& settings) {
  std::vector<std::unique_ptr<IoChannel>> channels;
  while (channels.size() < settings.threads) {
    auto ring = ring_channel(settings.queue_depth);
    if (!ring) {
      break;
    }
    channels.push_back(std::move(ring));
  }
  const bool has_rings = !channels.empty();
  if (!has_rings) {
    channels.resize(std::min(settings.threads * settings.queue_depth, most_blocking_threads));
    std::ranges::generate(channels, blocking_channel);
  }
  log_debug("async_io has {} threads on {}", channels.size(),
            has_rings ? "io_uring" : "pread and pwrite");
  return channels;
}

}  // namespace

class IoQueue::Workers {
 public:
  explicit Workers(const IoSettings& settings)
      : block_size_((settings.block_size + io_page_size - 1) / io_page_size * io_page_size) {
    for (auto& channel : channels_for(settings)) {
      try {
        threads_.emplace_back([this, own = std::move(channel)] { serve(*own); });
      } catch (const std::system_error& error) {
        if (threads_.empty()) {
          fail_io("start", "a thread for async_io", error.code().value());
        }
        break;  // Those that started do all the work.
      }
    }
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    has_work_.notify_all();
  }

  void start(const std::shared_ptr<IoRequest>& request) {
    const std::scoped_lock turn(turn_);
    std::unique_lock lock(mutex_);
    finished_one_.wait(lock, [&] {
      return active_.size() < most_open_files &&
             std::ranges::none_of(
                 active_, [&](const auto& other) { return request->conflicts_with(*other); });
    });
    lock.unlock();
    request->begin();
    if (request->is_over()) {
      request->finish();
      return;
    }
    lock.lock();
    active_.push_back(request);
    waiting_.push_back(request);
    lock.unlock();
    has_work_.notify_one();
  }

 private:
  /// Each transfer holds a descriptor, and a process is often allowed only 1,024.
  static constexpr std::size_t most_open_files = 128;

  void serve(IoChannel& channel) {
    std::vector<IoBlock> blocks;
    std::size_t in_flight = 0;
    std::unique_lock lock(mutex_);
    while (true) {
      if (in_flight == 0) {
        has_work_.wait(lock, [&] { return stopping_ || any_waiting(); });
      }
      for (; in_flight < channel.depth() && any_waiting(); ++in_flight) {
        blocks.push_back(waiting_.front()->take_block(block_size_));
      }
      if (in_flight == 0) {
        return;
      }
      if (any_waiting()) {
        has_work_.notify_one();
      }
      lock.unlock();
      channel.exchange(blocks);
      lock.lock();
      in_flight -= absorb(blocks, lock);
    }
  }

  bool any_waiting() {
    while (!waiting_.empty() && !waiting_.front()->has_blocks()) {
      waiting_.pop_front();
    }
    return !waiting_.empty();
  }

  /// Leaves the blocks that are to be done again, and returns how many are not.
  std::size_t absorb(std::vector<IoBlock>& blocks, std::unique_lock<std::mutex>& lock) {
    std::size_t kept = 0;
    for (IoBlock& block : blocks) {
      IoRequest* request = block.request;
      if (request->absorb(block)) {
        blocks[kept++] = block;
      } else if (request->is_over()) {
        lock.unlock();  // Closing can take long, on a network file system.
        request->finish();
        lock.lock();
        std::erase_if(active_, [&](const auto& active) { return active.get() == request; });
        finished_one_.notify_one();
      }
    }
    const std::size_t done = blocks.size() - kept;
    blocks.resize(kept);
    return done;
  }

  std::size_t block_size_;
  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable finished_one_;
  /// Those that are not finished, and those of them that have blocks to hand out.
  std::vector<std::shared_ptr<IoRequest>> active_;
  std::deque<std::shared_ptr<IoRequest>> waiting_;
  bool stopping_ = false;
  /// Last, so that they are joined first.
  std::vector<std::jthread> threads_;
};

IoQueue::IoQueue(const IoSettings& settings) : settings_(settings) {}

IoQueue::~IoQueue() {
  forget_inherited_workers();
}

/// A fork copies no threads, so they could never be joined.
void IoQueue::forget_inherited_workers() {
  if (const pid_t process = ::getpid(); std::exchange(process_, process) != process) {
    std::ignore = workers_.release();
  }
}

IoQueue::Workers& IoQueue::workers() {
  const ForkBarrier barrier;
  const std::scoped_lock lock(mutex_);
  forget_inherited_workers();
  if (!workers_) {
    workers_ = std::make_unique<Workers>(settings_);
  }
  return *workers_;
}

std::shared_ptr<IoRequest> IoQueue::start(const Transfer& transfer) {
  Workers& own = workers();
  auto request = std::make_shared<IoRequest>(transfer);
  own.start(request);
  return request;
}

}  // namespace opforge::internal
