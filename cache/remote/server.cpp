#include "cache/remote/server.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"
#include "support/memo.hpp"

namespace opforge::internal {

using Clock = std::chrono::steady_clock;

struct RemoteServer::Outage {
  std::atomic<std::uint64_t> failures;
  std::atomic<bool> has_answered;
  std::atomic<bool> is_given_up;
  std::atomic<Clock::duration> slow_time;

  void set(Clock::duration length, const std::string& cause) {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    end_ = Clock::now() + length;
    cause_ = cause;
    slow_time = Clock::duration::zero();
  }

  /// Throws while it lasts.
  void check() {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    if (Clock::now() < end_) {
      ++failures;
      throw Error(ErrorCode::io, cause_);
    }
  }

 private:
  std::mutex mutex_;
  Clock::time_point end_;
  std::string cause_;
};

RemoteServer::RemoteServer(RemoteSettings settings)
    : settings_(std::move(settings)), circle_(to_hex(seal("circle", "").substr(0, 4))) {
  static auto* outages = new Memo<std::string, std::shared_ptr<Outage>>;
  outage_ = outages->insert(settings_.address.text(), std::make_shared<Outage>());
}

std::string RemoteServer::key(std::string_view name) {
  return formatted("opforge:1:{}", name);
}

std::vector<Reply> RemoteServer::ask(const Commands& commands) const {
  outage_->check();
  const auto start = Clock::now();
  const Clock::duration timeout = settings_.timeout;
  try {
    auto replies = insist(commands);
    const auto took = Clock::now() - start;
    outage_->slow_time = took > timeout / 4 ? outage_->slow_time.load() + took : Clock::duration();
    if (outage_->slow_time.load() > 3 * timeout) {
      outage_->set(100 * timeout, "it is too slow");
    }
    return replies;
  } catch (const Error& error) {
    outage_->set(100 * std::min(Clock::now() - start, 2 * timeout), error.what());
    ++outage_->failures;
    throw;
  }
}

std::uint64_t RemoteServer::failures() const {
  return outage_->failures;
}

bool RemoteServer::await_return() const {
  const auto patience = outage_->has_answered ? 5 * settings_.lease : settings_.lease / 2;
  const auto whom = [&] {
    return formatted("the remote {} to come back.", settings_.address.text());
  };
  for (Pauses pauses(whom); !outage_->is_given_up && pauses.elapsed() < patience; pauses.next()) {
    try {
      std::ignore = insist({{"PING"}});
      outage_->set({}, "");
      return true;
    } catch (const Error& error) {
      outage_->is_given_up = outage_->is_given_up || error.code() == ErrorCode::invalid_argument;
    }
  }
  outage_->is_given_up = true;
  return false;
}

std::vector<Reply> RemoteServer::insist(const Commands& commands,
                                        std::chrono::milliseconds blocking) const {
  auto replies = ask_redis(settings_.address, commands, settings_.timeout + blocking);
  outage_->has_answered = true;
  outage_->is_given_up = false;
  return replies;
}

std::string RemoteServer::seal(const std::string& place, std::string_view payload) const {
  return hmac(settings_.secret, {pack_fields({place}), payload}).append(payload);
}

std::optional<std::string> RemoteServer::unseal(const std::string& place,
                                                const Reply& reply) const {
  const std::optional<std::string>& text = reply.text();
  if (!text) {
    return std::nullopt;
  }
  const std::string_view sealed = *text;
  const std::string_view payload = sealed.substr(std::min(hmac_size, sealed.size()));
  if (are_equal_in_fixed_time(sealed.substr(0, hmac_size),
                              hmac(settings_.secret, {pack_fields({place}), payload}))) {
    return std::string(payload);
  }
  warn_once("remote seal",
            formatted("ignoring {} on the remote {}: it was altered, or not made with this "
                      "OPFORGE_REMOTE_SECRET.",
                      quote(place), settings_.address.text()));
  return std::nullopt;
}

std::string RemoteServer::describe(const Error& trouble) const {
  return formatted("cannot use the remote {}: {}", settings_.address.text(), trouble.what());
}

void RemoteServer::warn(const Error& trouble) const {
  warn_once("remote", describe(trouble) + ". Going on without it.");
}

void Pauses::next() {
  const double seconds = std::max(std::clamp(whole_.seconds() / 10, 0.005, 1.0),
                                  std::min(4 * since_last_.seconds(), 10.0));
  wait_.sleep(std::chrono::duration<double>(seconds));
  since_last_ = {};
}

}  // namespace opforge::internal
