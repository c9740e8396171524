#pragma once

#include <cstddef>
#include <functional>

namespace opforge::internal {

/// OPFORGE_NUM_THREADS, else this rank's share of the CPUs. It is read once in a process.
std::size_t host_thread_count();

/// Calls `work` for each task below `count` on the CPU ops' threads, the caller's among them, and
/// returns when all are done. `work` must not throw. Callers take turns. A forked child starts
/// threads of its own.
void run_on_host_threads(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace opforge::internal
