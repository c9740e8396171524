#pragma once

#include <functional>

#include "cache/remote/server.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

/// One subject may be stored in several forms, so that a node can also ask which there are.
struct RemoteKey {
  Digest subject;
  std::string form;
};

/// The entries that a cluster shares. Trouble with the server costs one warning, and counts as a
/// miss.
class RemoteCache {
 public:
  explicit RemoteCache(const RemoteServer& server) : server_(server) {}

  [[nodiscard]] std::optional<std::string> find(const RemoteKey& key) const;
  /// For each subject. Only `find` can tell whether they are genuine.
  [[nodiscard]] std::vector<Strings> forms_of(const std::vector<Digest>& subjects) const;
  void store(const RemoteKey& key, const std::string& payload) const;
  /// Unless a genuine entry is there.
  void offer(const RemoteKey& key, const std::string& payload) const;

  /// Of all the nodes that ask for a missing key, one runs `make`. The others get its payload or,
  /// if it throws `compile_failed` or `timed_out`, its error. If it dies, one of them takes over.
  std::string find_or_make(const RemoteKey& key, std::chrono::milliseconds longest_wait,
                           const std::function<std::string()>& make) const;

  struct Usage {
    std::int64_t hits = 0;
    std::int64_t stores = 0;
    /// Of the whole server, or 0 if it does not tell.
    std::int64_t bytes = 0;
    bool is_full = false;
  };
  /// This one throws.
  [[nodiscard]] Usage usage() const;

 private:
  const RemoteServer& server_;
};

}  // namespace opforge::internal
