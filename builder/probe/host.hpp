#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/text.hpp"

namespace opforge::internal {

struct HostInfo {
  std::string cpu_name;
  /// The vector instruction sets that both the CPU and the kernel support.
  Strings instruction_sets;
  int usable_cpus = 1;
  int cpu_op_threads = 1;
  /// The size of /dev/shm.
  std::optional<std::uint64_t> shared_memory_bytes;
};

HostInfo describe_host();

/// How many CPUs this process may use, going by its affinity and its cgroup's quota.
int usable_cpu_count();

/// How many compiles run at once: `jobs` if it is positive, else MAX_JOBS, else the usable CPUs.
std::size_t job_count(int jobs);

/// OPFORGE_NUM_THREADS, else the usable CPUs shared among the ranks that a launcher started here.
int cpu_op_thread_count();

}  // namespace opforge::internal
