#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "cache/remote/redis.hpp"
#include "opforge/error.hpp"
#include "support/waiting.hpp"

// What a remote holds, format 1. Each key begins with `opforge:1:`, and expires.
//
//   entry:<subject>          hash: a sealed payload for each form; see RemoteCache
//   lease:<subject>:<form>   a sealed token, while its holder makes that entry. The holder's name
//                            may follow a space in it
//   failure:<lease>:<token>  a sealed message, for those who waited for that holder
//   counts                   hash: `hits` and `stores`
//   workers                  sorted set: a sealed Worker, by the time at which it counts as gone
//   queues:<circle>          set: the names of the queues
//   queue:<circle>:<name>    stream: the `key` of each job, for the consumer group `workers`
//   job:<circle>:<key>       hash: its `id` in the stream, its sealed `request`, and its `tries`
//   result:<job>:<id>        sealed
//
// A sealed value is an HMAC-SHA-256 and then the payload. The HMAC is of the payload and of where
// it is stored, so it cannot be moved. A circle is those who have one secret.

namespace opforge::internal {

struct RemoteSettings {
  RedisAddress address;
  std::string secret;
  bool read_only = false;
  /// Whether those who wait for this node's lease get its errors. A worker's may be of its limits.
  bool shares_failures = true;
  std::chrono::milliseconds timeout = std::chrono::seconds(1);
  /// Of an entry, from when it is stored.
  std::chrono::seconds lifetime = std::chrono::days(30);
  /// How long a holder or a worker may be silent before it counts as dead.
  std::chrono::milliseconds lease = std::chrono::seconds(6);
};

/// A Redis server that may be down, and whose contents are not trusted. Threads may share it.
class RemoteServer {
 public:
  explicit RemoteServer(RemoteSettings settings);

  [[nodiscard]] const RemoteSettings& settings() const { return settings_; }
  [[nodiscard]] static std::string key(std::string_view name);
  [[nodiscard]] const std::string& circle() const { return circle_; }

  /// After a failure, this throws at once for 100 times as long as that took, in the whole process.
  /// Slow answers that add up to three timeouts are a failure too.
  [[nodiscard]] std::vector<Reply> ask(const Commands& commands) const;
  /// For those who have nothing else to do: it asks even so.
  [[nodiscard]] std::vector<Reply> insist(const Commands& commands,
                                          std::chrono::milliseconds blocking = {}) const;

  /// How often `ask` has failed.
  [[nodiscard]] std::uint64_t failures() const;
  /// Waits for it to answer again: for five leases if it ever has, and else for half a lease. After
  /// one such wait in vain, there is none until it is back.
  [[nodiscard]] bool await_return() const;

  [[nodiscard]] std::string seal(const std::string& place, std::string_view payload) const;
  /// Nothing for nil, and with a warning for anything that was not sealed for this place.
  [[nodiscard]] std::optional<std::string> unseal(const std::string& place,
                                                  const Reply& reply) const;

  /// Names the server.
  [[nodiscard]] std::string describe(const Error& trouble) const;
  /// All trouble with it shares one warning.
  void warn(const Error& trouble) const;

 private:
  struct Outage;

  RemoteSettings settings_;
  std::string circle_;
  std::shared_ptr<Outage> outage_;
};

/// For one who asks again and again.
class Pauses {
 public:
  Pauses() = default;
  /// See Wait.
  explicit Pauses(std::function<std::string()> whom) : wait_(std::move(whom)) {}

  /// A tenth of the wait so far, from 5 ms to 1 s. After a slow answer it is four times as long as
  /// that took, so that a crowd of waiters leaves the server time for those who work.
  void next();
  [[nodiscard]] std::chrono::duration<double> elapsed() const { return whole_.elapsed(); }

 private:
  Wait wait_;
  Stopwatch whole_;
  Stopwatch since_last_;
};

}  // namespace opforge::internal
