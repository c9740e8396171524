#pragma once

#include <functional>

// NOLINTNEXTLINE(readability-identifier-naming)
namespace CLI {
class App;
}

namespace opforge::internal {

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_usage = 2;

/// What the command line asked for.
struct Invocation {
  /// Set by the chosen subcommand. Returns the exit status.
  std::function<int()> run;
  bool json = false;
};

void add_report_command(CLI::App& app, Invocation& invocation);
void add_build_command(CLI::App& app, Invocation& invocation);
void add_source_command(CLI::App& app, Invocation& invocation);
void add_check_command(CLI::App& app, Invocation& invocation);
void add_tuned_command(CLI::App& app, Invocation& invocation);
void add_cache_command(CLI::App& app, Invocation& invocation);
void add_worker_command(CLI::App& app, Invocation& invocation);

}  // namespace opforge::internal
