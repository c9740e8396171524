#include "builder/probe/host.hpp"

#include <sched.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <thread>

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr int no_limit = std::numeric_limits<int>::max();

/// The value of the first line of /proc/cpuinfo that has this label.
std::string cpu_field(std::string_view cpuinfo, std::string_view label) {
  for (const std::string_view line : split(cpuinfo, "\n")) {
    const auto colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == label) {
      return std::string(trim(line.substr(colon + 1)));
    }
  }
  return "";
}

/// `quota_and_period` is two numbers; a quota of `max` or -1 means no limit.
int cpus_for(const std::string& quota_and_period) {
  const Strings words = split(quota_and_period, whitespace);
  const auto quota = words.size() == 2 ? parse_integer(words[0]).value_or(0) : 0;
  const auto period = words.size() == 2 ? parse_integer(words[1]).value_or(0) : 0;
  if (quota <= 0 || period <= 0) {
    return no_limit;
  }
  return static_cast<int>(std::min<std::int64_t>((quota + period - 1) / period, no_limit));
}

/// The tightest quota from this process's cgroup up to the root, in cgroup v2 or v1.
int cgroup_cpu_limit() {
  int limit = no_limit;
  for (const auto& line : split(peek_file("/proc/self/cgroup"), "\n")) {
    const auto slash = line.find('/');
    Path group = slash == std::string::npos ? "/" : line.substr(slash);
    for (bool more = true; more; group = group.parent_path()) {
      const Path v2 = "/sys/fs/cgroup" + group.native();
      const Path v1 = "/sys/fs/cgroup/cpu" + group.native();
      limit = std::min({limit, cpus_for(peek_file(v2 / "cpu.max", 64)),
                        cpus_for(peek_file(v1 / "cpu.cfs_quota_us", 64) +
                                 peek_file(v1 / "cpu.cfs_period_us", 64))});
      more = group.has_relative_path();
    }
  }
  return limit;
}

/// For the process `id`, or 0 for this one.
int cpus_allowed(pid_t id) {
  cpu_set_t allowed;
  const int cpus = ::sched_getaffinity(id, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cpus, cgroup_cpu_limit()));
}

int local_rank_count() {
  // As torchrun, DeepSpeed, Open MPI, MPICH and Slurm tell it. Slurm's may read `4(x2)`.
  for (const char* variable : {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                               "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}) {
    const auto count = integer_after(environment_text(variable).value_or(""), "").value_or(0);
    if (count >= 1 && count < no_limit) {
      return static_cast<int>(count);
    }
  }
  return 1;
}

}  // namespace

HostInfo describe_host() {
  constexpr std::array of_interest = {"sse4_2",      "avx",         "avx2",     "fma",
                                      "f16c",        "avx512f",     "avx512bw", "avx512vl",
                                      "avx512_bf16", "avx512_fp16", "amx_bf16", "asimd",
                                      "asimdhp",     "bf16",        "sve"};
  const std::string cpuinfo = peek_file("/proc/cpuinfo", 8192);
  HostInfo host{.cpu_name = cpu_field(cpuinfo, "model name"),
                .usable_cpus = usable_cpu_count(),
                .cpu_op_threads = cpu_op_thread_count()};
  const Strings flags = split(cpu_field(cpuinfo, "flags") + cpu_field(cpuinfo, "Features"), " ");
  for (const char* name : of_interest) {
    if (std::ranges::count(flags, name) > 0) {
      host.instruction_sets.emplace_back(name);
    }
  }
  struct statvfs shared_memory{};
  if (::statvfs("/dev/shm", &shared_memory) == 0) {
    host.shared_memory_bytes = shared_memory.f_blocks * shared_memory.f_frsize;
  }
  return host;
}

int usable_cpu_count() {
  return cpus_allowed(0);
}

std::size_t job_count(int jobs) {
  const auto text = environment_text("MAX_JOBS");
  if (jobs > 0 || !text) {
    return jobs > 0 ? jobs : usable_cpu_count();
  }
  const auto count = parse_integer(*text).value_or(0);
  if (count < 1) {
    fail(ErrorCode::invalid_argument, "MAX_JOBS={} is not a positive number", quote(*text));
  }
  return count;
}

int cpu_op_thread_count() {
  constexpr int most_threads = 4096;
  if (const auto text = environment_text("OPFORGE_NUM_THREADS")) {
    const auto count = parse_integer(*text).value_or(0);
    if (count >= 1 && count <= most_threads) {
      return static_cast<int>(count);
    }
    warn_once("threads", formatted("ignoring OPFORGE_NUM_THREADS={}: use a number from 1 to {}.",
                                   quote(*text), most_threads));
  }
  // The ranks share their launcher's CPUs. One that is bound to its own few keeps them all.
  // OMP_NUM_THREADS is no guide: launchers set it to 1.
  const int own = usable_cpu_count();
  return std::clamp(std::max(own, cpus_allowed(::getppid())) / local_rank_count(), 1, own);
}

}  // namespace opforge::internal
