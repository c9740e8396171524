#pragma once

#include <functional>

#include "builder/settings.hpp"

namespace opforge::internal {

struct WorkerOptions {
  /// Jobs at a time.
  std::size_t slots = 1;
  /// The address space of each process of a compile.
  std::uint64_t memory = std::uint64_t{8} << 30;
};

/// Compiles for the nodes of the settings' remote, and logs a line for each job. Once `await_stop`
/// returns, it finishes the jobs in hand and takes no more. It outlasts any trouble with the
/// server, and throws only at its start.
void run_worker(const Settings& settings, const WorkerOptions& options,
                const std::function<void()>& await_stop);

}  // namespace opforge::internal
