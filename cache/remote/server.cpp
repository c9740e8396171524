#include "cache/remote/server.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"
#include "support/memo.hpp"

namespace opforge::internal {

using Clock = std::chrono::steady_clock;

struct RemoteServer::Outage {
  std::mutex mutex;
  Clock::time_point end;
  std::string cause;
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
  const auto start = Clock::now();
  {
    const ForkBarrier barrier;
    const std::scoped_lock lock(outage_->mutex);
    if (start < outage_->end) {
      throw Error(ErrorCode::io, outage_->cause);
    }
  }
  try {
    return insist(commands);
  } catch (const Error& error) {
    const auto lost = std::min<Clock::duration>(Clock::now() - start, 2 * settings_.timeout);
    const ForkBarrier barrier;
    const std::scoped_lock lock(outage_->mutex);
    outage_->end = Clock::now() + 100 * lost;
    outage_->cause = error.what();
    throw;
  }
}

std::vector<Reply> RemoteServer::insist(const Commands& commands,
                                        std::chrono::milliseconds blocking) const {
  return ask_redis(settings_.address, commands, settings_.timeout + blocking);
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
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  since_last_ = {};
}

}  // namespace opforge::internal
