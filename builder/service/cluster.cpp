#include "builder/service/cluster.hpp"

#include <algorithm>

#include "builder/compile/outdated.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

Strings loadable(Strings forms, const Target& target, const std::optional<CudaVersion>& driver) {
  constexpr std::size_t most_tries = 8;
  const auto release = [](const std::string& form) {
    return CudaVersion::from_number(parse_integer(form.substr(0, form.find('-'))).value_or(0));
  };
  std::erase_if(
      forms, [&](const std::string& form) { return !driver_loads(driver, release(form), target); });
  std::ranges::sort(forms, std::greater());
  forms.resize(std::min(forms.size(), most_tries));
  return forms;
}

std::optional<CudaVersion> release_among(const std::vector<Worker>& workers, const Target& target,
                                         const std::optional<CudaVersion>& driver) {
  std::optional<CudaVersion> best;
  for (const Worker& worker : workers) {
    for (const auto& [queue, text] : worker.abilities) {
      const auto nvrtc = NvrtcAbilities::decode(text);
      if (nvrtc.version > best && nvrtc.builds(target) &&
          driver_loads(driver, nvrtc.version, target)) {
        best = nvrtc.version;
      }
    }
  }
  return best;
}

}  // namespace

RemoteKey Cluster::key_of(const Request& request, const Toolchain& toolchain) {
  return {request.key(),
          formatted("{}-{}", toolchain.nvrtc.abilities.version.number(), toolchain.key().hex())};
}

std::optional<Cluster::Offer> Cluster::offer(const std::vector<Request>& requests,
                                             const std::optional<CudaVersion>& driver,
                                             bool may_order) {
  std::vector<Digest> subjects;
  std::ranges::transform(requests, std::back_inserter(subjects), &Request::key);
  const std::vector<Strings> forms = cache().forms_of(subjects);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    if (Strings held = loadable(forms[index], requests[index].target, driver); !held.empty()) {
      return Offer{requests[index], std::move(held), driver, may_order};
    }
  }
  const std::vector<Worker> alive = may_order ? workers() : std::vector<Worker>();
  for (const Request& request : requests) {
    if (release_among(alive, request.target, driver)) {
      return Offer{request, {}, driver, may_order};
    }
  }
  return std::nullopt;
}

Cluster::Fetched Cluster::fetch(const Offer& offer) {
  const Request& request = offer.request;
  std::optional<Fetched> outdated;
  for (const auto& form : offer.forms) {
    if (auto artifact = cache().find({request.key(), form})) {
      if (!is_outdated(request, decode_artifact(*artifact))) {
        return {std::move(*artifact)};
      }
      outdated = outdated.value_or(Fetched{std::move(*artifact)});
    }
  }
  const auto release = offer.may_order ? release_for(request.target, offer.driver) : std::nullopt;
  if (!release && outdated) {
    return std::move(*outdated);
  }
  if (!release) {
    fail(ErrorCode::no_compiler, "cannot get {}. {}", request.description(), explain());
  }
  try {
    return order(request, *release);
  } catch (const Error& error) {
    // The workers' NVRTC may have been upgraded meanwhile.
    const auto now = error.code() == ErrorCode::no_compiler
                         ? release_for(request.target, offer.driver)
                         : std::nullopt;
    if (!now || now == release) {
      throw;
    }
    return order(request, *now);
  }
}

Cluster::Fetched Cluster::order(const Request& request, CudaVersion release) {
  const std::string queue = release.text();
  const auto key = Digest::of_fields(
      {request.key().hex(), queue, std::string(name_of(request.kind)), request.overload});
  JobQueue::Answer answer;
  try {
    answer = JobQueue(server_).order(queue, key, pack_fields({queue, request.encode()}));
  } catch (const Error& error) {
    awaits_workers_ = false;
    fail(ErrorCode::no_compiler, "cannot get {}: {}", request.description(),
         server_.describe(error));
  }
  Strings result = expect_fields(answer.result, 2);
  if (const auto code = parse_integer(result[0])) {
    throw Error(static_cast<ErrorCode>(*code), result[1]);
  }
  return {std::move(result[1]), answer.was_first && result[0] == "compiled"};
}

void Cluster::patiently(const std::function<void()>& work) const {
  for (int tries_left = 3;; --tries_left) {
    const std::uint64_t failures = server_.failures();
    try {
      work();
      return;
    } catch (const Error& error) {
      const bool is_lack =
          error.code() == ErrorCode::no_compiler || error.code() == ErrorCode::jit_disabled;
      if (!is_lack || tries_left == 0 || server_.failures() == failures ||
          !server_.await_return()) {
        throw;
      }
    }
  }
}

std::optional<CudaVersion> Cluster::release_for(const Target& target,
                                                const std::optional<CudaVersion>& driver) {
  return release_among(workers(), target, driver);
}

std::size_t Cluster::slots() {
  std::size_t total = 0;
  for (const Worker& worker : workers()) {
    total += worker.slots;
  }
  return total;
}

std::vector<Worker> Cluster::workers() {
  try {
    for (Pauses pauses; !server_.settings().read_only; pauses.next()) {
      if (auto alive = JobQueue(server_).workers(); !alive.empty() || !awaits_workers_) {
        return alive;
      }
      if (pauses.elapsed() > server_.settings().lease / 2) {
        awaits_workers_ = false;
      }
    }
  } catch (const Error& error) {
    server_.warn(error);
  }
  return {};
}

std::string Cluster::explain() const {
  const ClusterStatus now = status();
  if (!now.problem.empty()) {
    return formatted("The remote {} cannot be used: {}.", now.address, now.problem);
  }
  Strings releases;
  for (const Worker& worker : now.workers) {
    for (const auto& [queue, ability] : worker.abilities) {
      if (std::ranges::count(releases, queue) == 0) {
        releases.push_back(queue);
      }
    }
  }
  std::string cause = formatted("its workers have only NVRTC {}", join(releases, " and "));
  if (now.read_only) {
    cause = "OPFORGE_REMOTE_READ_ONLY forbids asking a worker";
  } else if (now.usage.is_full) {
    cause = "it is full";
  } else if (releases.empty()) {
    cause = "no `opforge worker` with this OPFORGE_REMOTE_SECRET is running";
  }
  return formatted("The remote {} does not hold it, and {}.", now.address, cause);
}

ClusterStatus Cluster::status() const {
  ClusterStatus status{server_.settings().address.text(), server_.settings().read_only};
  try {
    status.usage = cache().usage();
  } catch (const Error& error) {
    status.problem = error.what();
    return status;
  }
  try {
    status.workers = JobQueue(server_).workers();
    status.queue = JobQueue(server_).length();
  } catch (const Error& error) {
    // One who only reads needs no right to run scripts.
    status.problem = status.read_only ? "" : error.what();
  }
  return status;
}

}  // namespace opforge::internal
