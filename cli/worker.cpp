#include "builder/service/worker.hpp"

#include <csignal>
#include <cstdlib>

#include "builder/probe/host.hpp"
#include "cli/flags.hpp"
#include "cli/process.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

struct WorkerFlags {
  int jobs = 0;
  std::string memory = "8GiB";
  std::string time = "5m";
};

int run(const WorkerFlags& flags) {
  constexpr std::uint64_t least_memory = std::uint64_t{256} << 20;
  const auto memory = parse_size(flags.memory).value_or(0);
  const auto time = parse_duration(flags.time);
  if (memory < least_memory) {
    fail(ErrorCode::invalid_argument,
         "--memory-limit is {}. Write a size of {} or more, like 4GiB.", quote(flags.memory),
         format_size(least_memory));
  }
  if (!time) {
    fail(ErrorCode::invalid_argument, "--time-limit is {}. Write a time like 90s or 5m.",
         quote(flags.time));
  }
  Settings settings = Settings::from_environment();
  settings.compile_limit = *time;
  if (settings.remote) {
    settings.remote->shares_failures = false;
  }
  // A compile inherits the environment.
  ::unsetenv("OPFORGE_REMOTE");
  ::unsetenv("OPFORGE_REMOTE_SECRET");

  // Whoever reads the log may go away.
  std::signal(SIGPIPE, SIG_IGN);

  // A compile inherits the mask too, and so goes on when a signal is sent to the whole process
  // group.
  sigset_t signals{};
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto await_stop = [&] {
    int received = 0;
    ::sigwait(&signals, &received);
    // A second one ends the worker at once, even if it was started with them ignored.
    end_on(SIGINT);
    end_on(SIGTERM);
    ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  };
  const auto slots = static_cast<std::size_t>(flags.jobs > 0 ? flags.jobs : usable_cpu_count());
  run_worker(settings, {slots, memory}, await_stop);
  return exit_done;
}

}  // namespace

void add_worker_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<WorkerFlags>();
  CLI::App& command = *app.add_subcommand("worker", "Compile for the nodes of OPFORGE_REMOTE");
  command.add_option("-j,--jobs", flags->jobs, "Compiles at a time (default: every CPU)")
      ->check(CLI::Range(1, 1024));
  command.add_option("--memory-limit", flags->memory, "Of one compile")
      ->type_name("SIZE")
      ->capture_default_str();
  command.add_option("--time-limit", flags->time, "Of one compile")
      ->type_name("TIME")
      ->capture_default_str();
  command.callback([flags, &invocation] { invocation.run = [flags] { return run(*flags); }; });
}

}  // namespace opforge::internal
