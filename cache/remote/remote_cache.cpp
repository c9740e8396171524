#include "cache/remote/remote_cache.hpp"

#include <utility>

#include "support/error.hpp"
#include "support/heartbeat.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t largest_entry = std::size_t{64} << 20;

constexpr const char* count_if_there = R"(
  if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then
    redis.call('HINCRBY', KEYS[2], 'hits', 1)
    redis.call('EXPIRE', KEYS[2], ARGV[2])
  end)";

constexpr const char* delete_unless_hash = R"(
  if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then redis.call('DEL', KEYS[1]) end)";

/// A time of 0 deletes the key.
constexpr const char* expire_if_mine = R"(
  if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end)";

std::string name_of(const Digest& subject) {
  return RemoteServer::key("entry:" + subject.hex());
}

std::string place_of(const RemoteKey& key) {
  return name_of(key.subject) + ":" + key.form;
}

/// The entry is the first reply to these.
Commands looking_up(const RemoteKey& key, const RemoteSettings& settings) {
  Commands commands = {{"HGET", name_of(key.subject), key.form}};
  if (!settings.read_only) {
    commands.push_back({"EVAL", count_if_there, "2", name_of(key.subject),
                        RemoteServer::key("counts"), key.form,
                        std::to_string(settings.lifetime.count())});
  }
  return commands;
}

/// The right to make one entry. It expires unless its holder renews it.
class Lease {
 public:
  Lease(const RemoteServer& server, const RemoteKey& key)
      : server_(server),
        key_(key),
        name_(RemoteServer::key(formatted("lease:{}:{}", key.subject.hex(), key.form))) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  /// One that is still held was interrupted, so a silent server gets only a moment.
  ~Lease() {
    std::stop_source soon;
    soon.request_stop();
    const StopScope scope(soon.get_token());
    try {
      release();
    } catch (const Stopped&) {
      return;  // It expires by itself.
    }
  }

  void release() {
    heartbeat_.reset();
    if (std::exchange(is_held_, false)) {
      tell(expiring_in({}));
    }
  }

  struct Turn {
    std::optional<std::string> payload;
    std::optional<std::string> failure;
  };

  /// With neither, it is the caller's turn: it has the lease, or must do without.
  Turn wait(std::chrono::milliseconds limit) {
    std::string holder;
    const auto whom = [&] {
      const auto space = holder.find(' ');
      return formatted("{}, which holds a lease on the remote {}.",
                       space == std::string::npos ? "another node" : holder.substr(space + 1),
                       server_.settings().address.text());
    };
    for (Pauses pauses(whom); pauses.elapsed() < limit; pauses.next()) {
      // In this order, a lease that was free for us has its entry or its failure behind it.
      Commands commands = {{"SET", name_, sealed_token(), "NX", "PX",
                            std::to_string(server_.settings().lease.count())},
                           {"GET", name_},
                           {"GET", failure_of(holder)}};
      const Commands look_up = looking_up(key_, server_.settings());
      commands.insert(commands.end(), look_up.begin(), look_up.end());
      const auto replies = server_.ask(commands);
      is_held_ = replies[0].text().has_value();
      Turn turn{server_.unseal(place_of(key_), replies[3]),
                server_.unseal(failure_of(holder), replies[2])};
      if (turn.payload || turn.failure) {
        release();
        return turn;
      }
      if (is_held_) {
        const auto time = server_.settings().lease;
        heartbeat_.emplace(time / 4, [this, time] { server_.ask({expiring_in(time)})[0].check(); });
        return {};
      }
      const auto token = server_.unseal(name_, replies[1]);
      if (!token && replies[1].text()) {
        return {};
      }
      if (token && *token != holder) {
        log_debug("waiting for the node that has the lease");
        holder = *token;
      }
    }
    fail(ErrorCode::io, "another node has held a lease for over {:g} s",
         std::chrono::duration<double>(limit).count());
  }

  /// Only those who saw this holder's token look for it, so it is not kept for later ones.
  void leave_failure(std::string_view message) const {
    if (is_held_ && server_.settings().shares_failures) {
      tell({"SET", failure_of(token_), server_.seal(failure_of(token_), message), "EX", "60"});
    }
  }

 private:
  [[nodiscard]] std::string sealed_token() const { return server_.seal(name_, token_); }
  [[nodiscard]] std::string failure_of(const std::string& token) const {
    return RemoteServer::key(formatted("failure:{}:{}:{}", key_.subject.hex(), key_.form, token));
  }
  [[nodiscard]] Strings expiring_in(std::chrono::milliseconds time) const {
    return {"EVAL", expire_if_mine, "1", name_, sealed_token(), std::to_string(time.count())};
  }
  void tell(const Strings& command) const {
    try {
      server_.ask({command})[0].check();
    } catch (const Error& error) {
      server_.warn(error);
    }
  }

  const RemoteServer& server_;
  const RemoteKey& key_;
  std::string name_;
  std::string token_ = random_name() + " " + own_process_name();
  bool is_held_ = false;
  std::optional<Heartbeat> heartbeat_;
};

}  // namespace

std::optional<std::string> RemoteCache::find(const RemoteKey& key) const {
  try {
    return server_.unseal(place_of(key), server_.ask(looking_up(key, server_.settings()))[0]);
  } catch (const Error& error) {
    server_.warn(error);
    return std::nullopt;
  }
}

std::vector<Strings> RemoteCache::forms_of(const std::vector<Digest>& subjects) const {
  Commands commands;
  for (const Digest& subject : subjects) {
    commands.push_back({"HKEYS", name_of(subject)});
  }
  std::vector<Strings> forms(subjects.size());
  try {
    const auto replies = server_.ask(commands);
    for (std::size_t index = 0; index < forms.size(); ++index) {
      for (const Reply& form : replies[index].items()) {
        forms[index].push_back(form.text().value_or(""));
      }
    }
  } catch (const Error& error) {
    server_.warn(error);
  }
  return forms;
}

void RemoteCache::store(const RemoteKey& key, const std::string& payload) const {
  if (server_.settings().read_only || payload.size() > largest_entry) {
    return;
  }
  const std::string lifetime = std::to_string(server_.settings().lifetime.count());
  const std::string counts = RemoteServer::key("counts");
  try {
    for (const Reply& reply : server_.ask(
             {{"EVAL", delete_unless_hash, "1", name_of(key.subject)},
              {"MULTI"},
              {"HSET", name_of(key.subject), key.form, server_.seal(place_of(key), payload)},
              {"EXPIRE", name_of(key.subject), lifetime},
              {"HINCRBY", counts, "stores", "1"},
              {"EXPIRE", counts, lifetime},
              {"EXEC"}})) {
      reply.check();
    }
  } catch (const Error& error) {
    server_.warn(error);
  }
}

void RemoteCache::offer(const RemoteKey& key, const std::string& payload) const {
  try {
    if (server_.settings().read_only ||
        server_.unseal(place_of(key), server_.ask({{"HGET", name_of(key.subject), key.form}})[0])) {
      return;
    }
  } catch (const Error& error) {
    server_.warn(error);
  }
  store(key, payload);
}

std::string RemoteCache::find_or_make(const RemoteKey& key, std::chrono::milliseconds longest_wait,
                                      const std::function<std::string()>& make) const {
  Lease lease(server_, key);
  Lease::Turn turn{.payload = find(key)};
  try {
    if (!turn.payload && !server_.settings().read_only) {
      turn = lease.wait(longest_wait);
    }
  } catch (const Error& error) {
    server_.warn(error);
  }
  if (turn.payload) {
    return std::move(*turn.payload);
  }
  if (turn.failure) {
    throw Error(ErrorCode::compile_failed, *turn.failure);
  }
  try {
    std::string payload = make();
    store(key, payload);
    lease.release();
    return payload;
  } catch (const Error& error) {
    // A crash may be this machine's alone, so after one the next in line tries for itself.
    if (error.code() == ErrorCode::compile_failed || error.code() == ErrorCode::timed_out) {
      lease.leave_failure(error.what());
    }
    lease.release();
    throw;
  }
}

RemoteCache::Usage RemoteCache::usage() const {
  const auto replies =
      server_.ask({{"HMGET", RemoteServer::key("counts"), "hits", "stores"}, {"INFO", "memory"}});
  // A user's rights may leave out INFO.
  const std::string memory = replies[1].is_error() ? "" : replies[1].text().value_or("");
  const auto used = integer_after(memory, "used_memory:").value_or(0);
  const auto most = integer_after(memory, "maxmemory:").value_or(0);
  return {replies[0][0].number(), replies[0][1].number(), used, most > 0 && used > most};
}

}  // namespace opforge::internal
