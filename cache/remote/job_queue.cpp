#include "cache/remote/job_queue.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

// All workers are one consumer, so that dead ones leave none behind. Silence shows by the job.
constexpr const char* group = "workers";
constexpr const char* consumer = "any";
constexpr std::chrono::minutes longest_order(30);
constexpr int most_losses = 5;

// Times are the server's, so the nodes' clocks need not agree.
constexpr const char* list_workers = R"(
  local time = redis.call('TIME')
  return redis.call('ZRANGEBYSCORE', KEYS[1], time[1] * 1e3 + time[2] / 1e3, '+inf'))";

/// A full server lets a script go on once it has removed.
constexpr const char* add_worker = R"(
  local time = redis.call('TIME')
  local now = time[1] * 1e3 + time[2] / 1e3
  redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
  redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
  redis.call('EXPIRE', KEYS[1], 3600))";

/// Without a request it only looks, which spares all nodes but the first from sending one.
constexpr const char* add_job = R"(
  local id = redis.call('HGET', KEYS[1], 'id')
  if id and string.match(id, '^%d+%-%d+$') and #redis.call('XRANGE', KEYS[2], id, id) > 0 then
    return {id, 0}
  end
  if not ARGV[3] then return {'', 0} end
  id = redis.call('XADD', KEYS[2], 'MAXLEN', '~', 100000, '*', 'key', ARGV[1])
  redis.call('HSET', KEYS[1], 'id', id, 'request', ARGV[3], 'tries', 0)
  redis.call('SADD', KEYS[3], ARGV[2])
  for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, 3600) end
  return {id, 1})";

constexpr const char* claim_job = R"(
  redis.pcall('XGROUP', 'CREATE', KEYS[1], ARGV[1], 0, 'MKSTREAM')
  redis.call('EXPIRE', KEYS[1], 3600)
  for _, job in ipairs(redis.call('XPENDING', KEYS[1], ARGV[1], 'IDLE', ARGV[3], '-', '+', 1)) do
    local claimed = redis.call('XCLAIM', KEYS[1], ARGV[1], ARGV[2], ARGV[3], job[1])
    if claimed[1] then return claimed end
    redis.call('XACK', KEYS[1], ARGV[1], job[1])
  end)";

constexpr const char* begin_job = R"(
  if redis.call('HGET', KEYS[1], 'id') ~= ARGV[1] then return {false, 0} end
  return {redis.call('HGET', KEYS[1], 'request'), redis.call('HINCRBY', KEYS[1], 'tries', 1)})";

/// Once a script has written, a full server lets it finish.
constexpr const char* remove_job = R"(
  redis.pcall('XACK', KEYS[2], ARGV[1], ARGV[2])
  redis.call('XDEL', KEYS[2], ARGV[2])
  if redis.call('HGET', KEYS[1], 'id') == ARGV[2] then redis.call('DEL', KEYS[1]) end
  if ARGV[3] ~= '' then redis.call('SET', KEYS[3], ARGV[3], 'EX', 60) end)";

Strings listing_workers() {
  return {"EVAL", list_workers, "1", RemoteServer::key("workers")};
}

void add_jobs(std::vector<Job>& jobs, const std::string& queue, const Reply& entries) {
  for (const Reply& entry : entries.items()) {
    const auto key = Digest::from_hex(entry[1][1].text().value_or(""));
    jobs.push_back({queue, entry[0].text().value_or(""), key ? key->hex() : ""});
  }
}

}  // namespace

std::string JobQueue::stream_of(const std::string& queue) const {
  return RemoteServer::key(formatted("queue:{}:{}", server_.circle(), queue));
}

std::string JobQueue::hash_of(const Job& job) const {
  return RemoteServer::key(formatted("job:{}:{}", server_.circle(), job.key));
}

std::string JobQueue::result_of(const Job& job) const {
  return RemoteServer::key(formatted("result:{}:{}:{}", server_.circle(), job.key, job.id));
}

std::string JobQueue::queues() const {
  return RemoteServer::key("queues:" + server_.circle());
}

std::string JobQueue::member_for(const Worker& worker) const {
  return server_.seal(
      RemoteServer::key("workers"),
      pack_fields({worker.name, std::to_string(worker.slots), pack_pairs(worker.abilities)}));
}

std::vector<Worker> JobQueue::workers_in(const Reply& reply) const {
  std::vector<Worker> found;
  for (const Reply& member : reply.items()) {
    if (const auto packed = server_.unseal(RemoteServer::key("workers"), member)) {
      const Strings fields = expect_fields(*packed, 3);
      found.push_back({fields[0], parse_integer(fields[1]).value_or(0), unpack_pairs(fields[2])});
    }
  }
  std::ranges::sort(found, {}, &Worker::name);
  return found;
}

std::vector<Worker> JobQueue::workers() const {
  return workers_in(server_.ask({listing_workers()})[0]);
}

Strings JobQueue::serving(const std::string& queue) const {
  Strings names;
  for (const Worker& worker : workers_in(server_.insist({listing_workers()})[0])) {
    if (worker.abilities.contains(queue)) {
      names.push_back(worker.name);
    }
  }
  return names;
}

JobQueue::Length JobQueue::length() const {
  Length length;
  const Reply names = server_.ask({{"SMEMBERS", queues()}})[0];
  for (const Reply& name : names.items()) {
    const std::string stream = stream_of(name.text().value_or(""));
    const auto replies = server_.ask({{"XLEN", stream}, {"XPENDING", stream, group}});
    // The group is made by the first worker.
    const std::int64_t running = replies[1].is_error() ? 0 : replies[1][0].number();
    length.running += running;
    length.waiting += std::max<std::int64_t>(replies[0].number() - running, 0);
  }
  return length;
}

bool JobQueue::submit(Job& job, const std::string& request) const {
  Strings command = {"EVAL",   add_job, "3",      hash_of(job), stream_of(job.queue),
                     queues(), job.key, job.queue};
  Reply reply = server_.insist({command})[0];
  if (reply[0].text() == "") {
    command.push_back(server_.seal(hash_of(job), request));
    reply = server_.insist({command})[0];
  }
  job.id = reply[0].text().value_or("");
  return reply[1].number() == 1;
}

bool JobQueue::submit_patiently(Job& job, const std::string& request) const {
  for (int tries_left = 3;; --tries_left) {
    try {
      return submit(job, request);
    } catch (const Error&) {
      if (tries_left == 0 || !server_.await_return()) {
        throw;
      }
    }
  }
}

JobQueue::Answer JobQueue::order(const std::string& queue, const Digest& key,
                                 const std::string& request) const {
  Job job{.queue = queue, .key = key.hex()};
  Answer answer{.was_first = submit_patiently(job, request)};
  log_debug("waiting for a worker");
  const auto patience = 5 * server_.settings().lease;
  Strings names;
  Stopwatch since_seen;
  int losses = 0;
  const auto whom = [&] {
    constexpr std::size_t most_names = 8;
    names.resize(std::min(names.size(), most_names));
    return formatted("a worker of the remote {}{}.", server_.settings().address.text(),
                     names.empty() ? "" : ", such as " + join(names, " or "));
  };
  for (Pauses pauses(whom); pauses.elapsed() < longest_order && losses <= most_losses;) {
    pauses.next();
    try {
      // In this order, a job that has left the stream has its result behind it.
      const auto replies =
          server_.insist({{"XRANGE", stream_of(queue), job.id, job.id}, {"GET", result_of(job)}});
      if (auto result = server_.unseal(result_of(job), replies[1])) {
        answer.result = std::move(*result);
        return answer;
      }
      if (replies[0].items().empty()) {
        answer.was_first = submit(job, request);
        ++losses;
      }
      if (since_seen.elapsed() < server_.settings().lease / 2) {
        continue;
      }
      names = serving(queue);
      if (names.empty()) {
        throw Error(ErrorCode::io, "its workers are gone");
      }
      since_seen = {};
    } catch (const Error&) {
      if (since_seen.elapsed() > patience) {
        throw;
      }
    }
  }
  throw Error(ErrorCode::io,
              losses > most_losses
                  ? "it loses the job again and again, and may be too small"
                  : formatted("no worker did the job within {} minutes", longest_order.count()));
}

void JobQueue::announce(const Worker& worker) const {
  server_
      .insist({{"EVAL", add_worker, "1", RemoteServer::key("workers"), member_for(worker),
                std::to_string(server_.settings().lease.count())}})[0]
      .check();
}

void JobQueue::withdraw(const Worker& worker) const {
  server_.insist({{"ZREM", RemoteServer::key("workers"), member_for(worker)}})[0].check();
}

std::vector<Job> JobQueue::take(const Strings& queues) const {
  constexpr std::chrono::milliseconds moment(400);
  Strings reading = {"XREADGROUP", "GROUP", group,   consumer,
                     "COUNT",      "1",     "BLOCK", std::to_string(moment.count()),
                     "STREAMS"};
  std::vector<Job> jobs;
  for (const auto& queue : queues) {
    add_jobs(jobs, queue,
             server_.insist({{"EVAL", claim_job, "1", stream_of(queue), group, consumer,
                              std::to_string(server_.settings().lease.count())}})[0]);
    if (!jobs.empty()) {
      return jobs;
    }
    reading.push_back(stream_of(queue));
  }
  reading.insert(reading.end(), queues.size(), ">");
  const Reply streams = server_.insist({reading}, moment)[0];
  for (const Reply& stream : streams.items()) {
    add_jobs(jobs, stream[0].text().value_or("").substr(stream_of("").size()), stream[1]);
  }
  return jobs;
}

void JobQueue::keep(const std::vector<Job>& jobs) const {
  Commands commands;
  for (const Job& job : jobs) {
    commands.push_back({"XCLAIM", stream_of(job.queue), group, consumer, "0", job.id, "JUSTID"});
  }
  std::ignore = server_.insist(commands);
}

std::optional<JobQueue::Attempt> JobQueue::begin(const Job& job) const {
  const Reply reply = server_.insist({{"EVAL", begin_job, "1", hash_of(job), job.id}})[0];
  if (auto request = server_.unseal(hash_of(job), reply[0])) {
    return Attempt{std::move(*request), reply[1].number()};
  }
  drop(job);
  return std::nullopt;
}

void JobQueue::drop(const Job& job) const {
  remove(job, "");
}

void JobQueue::finish(const Job& job, const std::string& result) const {
  remove(job, server_.seal(result_of(job), result));
}

void JobQueue::remove(const Job& job, const std::string& sealed_result) const {
  server_
      .insist({{"EVAL", remove_job, "3", hash_of(job), stream_of(job.queue), result_of(job), group,
                job.id, sealed_result}})[0]
      .check();
}

}  // namespace opforge::internal
