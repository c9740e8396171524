#include "python/storage_hold.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <bit>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

namespace opforge::python {
namespace {

using Owner = StorageHold::Owner;

/// Memory whose deleter has been replaced.
struct Held {
  void (*deleter)(void*) = nullptr;
  std::size_t holds = 0;
  /// PyTorch has let go of it, so the last hold frees it.
  bool is_abandoned = false;
};

/// PyTorch may free memory on any thread, without the GIL, and until the process ends.
struct Registry {
  std::mutex mutex;
  std::unordered_map<void*, Held> by_context;
};

Registry& registry() {
  static auto* const instance = [] {
    auto* made = new Registry;
    const auto unlock = [] { registry().mutex.unlock(); };
    ::pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return *instance;
}

void free_unless_held(void* context) {
  std::unique_lock lock(registry().mutex);
  Held& held = registry().by_context.at(context);
  held.is_abandoned = true;
  if (held.holds == 0) {
    const auto deleter = held.deleter;
    registry().by_context.erase(context);
    lock.unlock();
    deleter(context);
  }
}

void* data_of(nb::handle storage) {
  return std::bit_cast<void*>(nb::cast<std::uintptr_t>(storage.attr("data_ptr")()));
}

Owner* owner_at(nb::handle storage, std::size_t offset) {
  return std::bit_cast<Owner*>(nb::cast<std::uintptr_t>(storage.attr("_cdata")) + offset);
}

/// Where a storage's record has its Owner. That is not promised, so it is looked for in a real
/// one, whose context is its data and whose deleter lies in a library.
std::optional<std::size_t> find_owner_offset() {
  const nb::object sample =
      nb::module_::import_("torch").attr("UntypedStorage")(1, nb::arg("device") = "cpu");
  const void* data = data_of(sample);
  for (const std::size_t offset : {16, 24, 32}) {
    const Owner& owner = *owner_at(sample, offset);
    if (Dl_info library{}; owner.data == data && owner.context == data &&
                           ::dladdr(reinterpret_cast<void*>(owner.deleter), &library) != 0) {
      return offset;
    }
  }
  return std::nullopt;
}

}  // namespace

StorageHold::StorageHold(nb::object storage) : storage_(std::move(storage)) {
  // The GIL guards it, which a static's own guard could deadlock with.
  static std::optional<std::size_t> offset;
  if (!offset) {
    offset = find_owner_offset();
  }
  // PyTorch knows shared memory by its deleter, and neither resizes nor moves it.
  const bool is_shared = nb::cast<bool>(storage_.attr("is_shared")());
  const void* data = data_of(storage_);
  Owner* owner = offset ? owner_at(storage_, *offset) : nullptr;
  if (owner == nullptr || owner->data != data) {
    return;
  }
  owner_ = owner;
  context_ = is_shared ? nullptr : owner->context;
  if (context_ != nullptr) {
    const std::scoped_lock lock(registry().mutex);
    Held& held = registry().by_context[context_];
    ++held.holds;
    if (held.deleter == nullptr) {
      held.deleter = std::exchange(owner->deleter, free_unless_held);
    }
  }
}

StorageHold::~StorageHold() {
  if (context_ == nullptr) {
    return;
  }
  std::unique_lock lock(registry().mutex);
  Held& entry = registry().by_context[context_];
  if (--entry.holds > 0) {
    return;
  }
  const Held held = entry;
  if (held.is_abandoned) {
    registry().by_context.erase(context_);
    lock.unlock();
    held.deleter(context_);
  } else if (owner_->context == context_ && owner_->deleter == free_unless_held) {
    owner_->deleter = held.deleter;
    registry().by_context.erase(context_);
  }
  // Otherwise the memory has gone to another owner, who frees it through `free_unless_held`.
}

void bind_storage_hold(nb::module_& module) {
  nb::class_<StorageHold>(module, "StorageHold")
      .def(nb::init<nb::object>())
      .def_prop_ro("is_effective", &StorageHold::is_effective);
}

}  // namespace opforge::python
