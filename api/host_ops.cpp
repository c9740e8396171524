#include "opforge/detail/host_ops.hpp"

#include "ops/async_io/locked_memory.hpp"
#include "ops/async_io/queue.hpp"
#include "ops/utils/concatenate.hpp"

namespace opforge::detail {

PendingTransfer::PendingTransfer(std::shared_ptr<internal::IoRequest> request)
    : request_(std::move(request)) {}

PendingTransfer::~PendingTransfer() {
  if (request_) {
    request_->settle();
  }
}

void PendingTransfer::wait() const {
  request_->wait();
}

AsyncIo::AsyncIo(const IoSettings& settings)
    : queue_(std::make_shared<internal::IoQueue>(settings)) {}

PendingTransfer AsyncIo::start(const Transfer& transfer) const {
  return PendingTransfer(queue_->start(transfer));
}

void lock_in_memory(std::span<std::byte> memory) {
  internal::lock_pages(memory);
}

void unlock_in_memory(std::span<std::byte> memory) {
  internal::unlock_pages(memory);
}

void concatenate(std::byte* destination, std::span<const std::span<const std::byte>> parts) {
  internal::concatenate(destination, parts);
}

}  // namespace opforge::detail
