#include "builder/tune/candidate_compiler.hpp"

#include <algorithm>

#include "builder/probe/host.hpp"
#include "support/channel.hpp"
#include "support/parallel.hpp"

namespace opforge::internal {
namespace {

/// Of the workers that are there now. It waits for none.
std::size_t workers_slots(Resolver& resolver) {
  constexpr std::size_t most = 256;
  std::size_t slots = 0;
  if (const Cluster* cluster = resolver.cluster()) {
    const ClusterStatus status = cluster->status();
    for (const Worker& worker : status.workers) {
      slots += status.read_only ? 0 : worker.slots;
    }
  }
  return std::min(slots, most);
}

/// Any other error is the machine's, and must not be stored as a verdict on the candidate.
bool is_candidates_fault(const Error& error) {
  return error.code() == ErrorCode::compile_failed || error.code() == ErrorCode::unsupported ||
         error.code() == ErrorCode::timed_out || dynamic_cast<const Crash*>(&error) != nullptr;
}

}  // namespace

CandidateCompiler::CandidateCompiler(Resolver& resolver, Gpu gpu)
    : resolver_(resolver),
      gpu_(std::move(gpu)),
      own_slots_(job_count(0)),
      workers_slots_(workers_slots(resolver)) {}

bool CandidateCompiler::compile(CandidateCode& code, std::size_t slot, Compiler& compiler) {
  try {
    auto resolved = slot < own_slots_
                        ? resolver_.resolve(*code.source, code.variant, gpu_, compiler)
                        : resolver_.from_workers(*code.source, code.variant, gpu_, compiler);
    if (resolved) {
      code.artifact = std::move(resolved->artifact);
    }
    return resolved.has_value();
  } catch (const Error& error) {
    if (!is_candidates_fault(error)) {
      throw;
    }
    code.error = error;
    return true;
  }
}

void CandidateCompiler::compile(std::span<CandidateCode* const> all,
                                const std::function<bool(std::size_t)>& goes_on) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> lacks_workers = false;
  const std::size_t threads = std::min(slots(), all.size());
  parallel_for<Compiler>(threads, threads, [&](std::size_t slot, Compiler& compiler) {
    for (std::size_t index = next++; index < all.size() && goes_on(index); index = next++) {
      if (!compile(*all[index], slot, compiler)) {
        lacks_workers = true;
        return;
      }
    }
  });
  if (lacks_workers) {
    workers_slots_ = 0;
    std::vector<CandidateCode*> rest;
    std::ranges::copy_if(all, std::back_inserter(rest),
                         [](const CandidateCode* code) { return !code->artifact && !code->error; });
    compile(rest, goes_on);
  }
}

}  // namespace opforge::internal
