#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cache/store.hpp"
#include "support/memo.hpp"

namespace opforge::internal {

struct CacheSettings {
  /// Nothing where the user has no home.
  std::optional<Path> folder;
  std::uint64_t capacity = std::uint64_t{4} << 30;
  /// Whether to use a folder that other users control.
  bool trust_shared = false;
  /// How long to wait for another process to make an entry, before making it too. It outlasts any
  /// compile.
  std::chrono::milliseconds longest_wait = std::chrono::minutes(6);
};

/// A content-addressed cache that can cost time but never fails its caller. What the configured
/// folder cannot take goes to a private folder on the node, else to memory, with one warning.
/// Threads may share it.
class Cache {
 public:
  explicit Cache(CacheSettings settings);

  struct Result {
    std::string payload;
    /// This call ran `make`.
    bool made = false;
    /// The entry reached a disk.
    bool stored = true;
  };

  [[nodiscard]] std::optional<Result> find(const Digest& key) const;

  /// Of all the threads and processes that ask for a missing key, one runs `make`. The others get
  /// its payload or, if it throws `compile_failed` or `timed_out`, its error.
  /// An entry that `serves` rejects is made anew.
  Result find_or_make(const Digest& key, const std::function<Blob()>& make,
                      const std::function<bool(const std::string&)>& serves = {});

  /// A small text that replaces the topic's last one, and lasts a month. It is no entry, and may be
  /// lost without a warning.
  void leave_note(const Digest& topic, std::string_view text) const;
  /// Empty if there is none.
  [[nodiscard]] std::string note(const Digest& topic) const;

  [[nodiscard]] const CacheSettings& settings() const { return settings_; }
  /// Why the configured folder is not used at all, if so.
  [[nodiscard]] const std::optional<std::string>& refusal() const { return refusal_; }
  /// The stores that may be read, the configured one first.
  [[nodiscard]] std::vector<const Store*> stores() const;

 private:
  /// Calls `work` on each store that may be written, until one call does not throw.
  const Store* with_writable_store(const std::function<void(const Store&)>& work) const;

  CacheSettings settings_;
  std::optional<std::string> refusal_;
  std::optional<Store> configured_;
  Store spare_;
  Memo<Digest, std::string> unstored_;
};

}  // namespace opforge::internal
