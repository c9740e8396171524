#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "support/fork.hpp"

namespace opforge::internal {

/// A map that threads share and that survives a fork. No lock is held while a value is made, so
/// two threads may both make one; the first to finish supplies it to both.
template <typename Key, typename Value>
class Memo {
 public:
  std::optional<Value> find(const Key& key) const {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  Value insert(const Key& key, const Value& value) {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    return values_.try_emplace(key, value).first->second;
  }

  template <typename Make>
  Value get(const Key& key, const Make& make) {
    auto found = find(key);
    return found ? std::move(*found) : insert(key, make());
  }

  void clear() {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    values_.clear();
  }

 private:
  mutable std::mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace opforge::internal
