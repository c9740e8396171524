#include "builder/service/worker_notice.hpp"

#include "support/error.hpp"

namespace opforge::internal {
namespace {

Strings identities_of_nvrtcs(const Settings& settings) {
  Strings identities;
  for (const LibraryFile& file : find_nvrtcs(settings.nvrtc).libraries) {
    identities.push_back(file.path.native() + " " + present_identity(file.path));
  }
  return identities;
}

}  // namespace

WorkerNotice::WorkerNotice(Resolver& resolver, const JobQueue& jobs, Worker self)
    : resolver_(resolver),
      jobs_(jobs),
      self_(std::move(self)),
      identities_(identities_of_nvrtcs(resolver.settings())) {
  const std::string problems = survey();
  if (nvrtcs_.empty()) {
    fail(ErrorCode::no_compiler, "a worker needs NVRTC: {}", problems);
  }
}

Strings WorkerNotice::queues() const {
  Strings releases;
  for (const auto& [release, abilities] : described().abilities) {
    releases.push_back(release);
  }
  return releases;
}

std::optional<NvrtcInstall> WorkerNotice::nvrtc(const std::string& release) const {
  const std::scoped_lock lock(mutex_);
  const auto found = nvrtcs_.find(release);
  return found == nvrtcs_.end() ? std::nullopt : std::optional(found->second);
}

void WorkerNotice::renew() {
  const std::scoped_lock lock(renewing_);
  const Worker before = described();
  if (Strings now = identities_of_nvrtcs(resolver_.settings());
      now != identities_ || before.abilities.empty()) {
    identities_ = std::move(now);
    resolver_.toolchains().forget();
    survey();
  }
  const Worker after = described();
  jobs_.announce(after);
  if (after.abilities != before.abilities) {
    jobs_.withdraw(before);
  }
}

void WorkerNotice::withdraw() const {
  jobs_.withdraw(described());
}

std::string WorkerNotice::survey() {
  Compiler compiler;
  Strings problems = {resolver_.toolchains().search_problem()};
  std::map<std::string, NvrtcInstall> found;
  for (const NvrtcCandidate& candidate : resolver_.toolchains().all(compiler)) {
    problems.push_back(candidate.problem);
    if (const auto& install = candidate.install) {
      found.emplace(install->abilities.version.text(), *install);
    }
  }
  const std::scoped_lock lock(mutex_);
  nvrtcs_ = std::move(found);
  return std::string(trim(join(problems, " ")));
}

Worker WorkerNotice::described() const {
  Worker worker = self_;
  const std::scoped_lock lock(mutex_);
  for (const auto& [release, install] : nvrtcs_) {
    worker.abilities.emplace(release, install.abilities.encode());
  }
  return worker;
}

}  // namespace opforge::internal
