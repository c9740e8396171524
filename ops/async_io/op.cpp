#include <bit>

#include "ops/async_io/locked_memory.hpp"
#include "ops/async_io/queue.hpp"
#include "ops/folder.hpp"

namespace opforge::internal {
namespace {

/// Its destructor waits, so that the memory can be freed after it.
class PendingTransfer {
 public:
  explicit PendingTransfer(std::shared_ptr<IoRequest> request) : request_(std::move(request)) {}
  PendingTransfer(const PendingTransfer&) = delete;
  PendingTransfer& operator=(const PendingTransfer&) = delete;
  ~PendingTransfer() { request_->settle(); }

  void wait() const { request_->wait(); }

 private:
  std::shared_ptr<IoRequest> request_;
};

struct HostMemory {
  Integer<"address", 0, largest_integer> address;
  Integer<"size", 0, largest_integer> size;

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {std::bit_cast<std::byte*>(address.value()), static_cast<std::size_t>(size.value())};
  }
};

struct NewQueue {
  Integer<"block_size", 1, largest_integer> block_size;
  Integer<"queue_depth", 1, largest_integer> queue_depth;
  Integer<"threads", 1, largest_integer> threads;
  NewObject<"queue", IoQueue> queue;

  void run(Call& /*call*/) const {
    queue.set(std::make_shared<IoQueue>(IoSettings(block_size, queue_depth, threads)));
  }
};

struct Start {
  Object<"queue", IoQueue> queue;
  Owner<"owner"> owner;
  Flag<"writes"> writes;
  HostMemory memory;
  Text<"path"> path;
  /// An open file in place of the path, or -1.
  Integer<"descriptor", -1> descriptor;
  Integer<"offset", 0, largest_integer> offset;
  NewObject<"transfer", PendingTransfer> transfer;

  void run(Call& call) const {
    call.run([&] {
      transfer.set(std::make_shared<PendingTransfer>(
          queue->start({.writes = writes,
                        .memory = memory.bytes(),
                        .path = path.value(),
                        .descriptor = static_cast<int>(descriptor),
                        .offset = static_cast<std::uint64_t>(offset)})));
    });
  }
};

struct WaitForTransfer {
  Object<"transfer", PendingTransfer> transfer;

  void run(Call& call) const {
    call.run([&] { transfer->wait(); });
  }
};

struct Lock {
  HostMemory memory;

  void run(Call& call) const {
    call.run([&] { lock_pages(memory.bytes()); });
  }
};

struct Unlock {
  HostMemory memory;

  void run(Call& /*call*/) const { unlock_pages(memory.bytes()); }
};

}  // namespace

OpFolder async_io_folder() {
  return {.ops = {{.name = "async_io",
                   .build_variable = "DS_BUILD_AIO",
                   .self_check = check_async_io,
                   .on_host = true,
                   .reserves_name = true}},
          .functions = {{"new_io_queue", declare<NewQueue>},
                        {"start_transfer", declare<Start>},
                        {"wait_for_transfer", declare<WaitForTransfer>},
                        {"lock_in_memory", declare<Lock>},
                        {"unlock_in_memory", declare<Unlock>}}};
}

}  // namespace opforge::internal
