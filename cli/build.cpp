#include "builder/prebuild/prebuild.hpp"
#include "cli/flags.hpp"
#include "cli/process.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"
#include "support/format.hpp"
#include "support/json.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

struct BuildFlags {
  PrebuildOptions options;
  SourceFlags source;
  Strings records;
  std::string output;
};

Json json_of(const PrebuildResult& result) {
  Json skipped = Json::array();
  for (const auto& skip : result.skipped) {
    skipped.push_back({{"op", skip.op}, {"target", skip.target}, {"reason", skip.reason}});
  }
  return {{"compiled", result.compiled},
          {"cached", result.cached},
          {"failed", result.failed},
          {"fetched", result.fetched},
          {"targets", target_names(result.targets)},
          {"skipped", skipped},
          {"errors", result.errors}};
}

int run_build(BuildFlags flags, bool json) {
  PrebuildOptions& options = flags.options;
  options.source = flags.source.source();
  options.kernels = flags.source.kernels;
  options.records = {flags.records.begin(), flags.records.end()};
  options.on_progress = show_progress;
  if (!flags.output.empty()) {
    options.output = flags.output;
  }
  say_on_interrupt("\nopforge: interrupted. What was built stays in the cache.\n");
  const Stopwatch watch;
  Resolver resolver(Settings::from_environment());
  const PrebuildResult result = prebuild(resolver, builtin_catalog(), options);

  for (const auto& skip : result.skipped) {
    write_log("warning", formatted("skipped {} for {}: {}", skip.op, skip.target, skip.reason));
  }
  if (json) {
    print_line(json_text(json_of(result)));
  } else {
    const std::string targets = join(target_names(result.targets), " ");
    print_line(formatted(
        "{} compiled, {} cached, {} failed in {:.1f} s{}{}", result.compiled, result.cached,
        result.failed, watch.seconds(), targets.empty() ? "" : ", for " + targets,
        result.fetched == 0 ? "" : formatted("; {} came from the remote", result.fetched)));
    if (options.output) {
      print_line(result.errors.empty() ? "wrote the bundle " + flags.output : "wrote no bundle");
    }
  }
  for (const auto& error : result.errors) {
    print_error(error);
  }
  return result.errors.empty() ? exit_done : exit_failed;
}

}  // namespace

void add_build_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<BuildFlags>();
  PrebuildOptions& options = flags->options;
  CLI::App& command = *app.add_subcommand("build", "Prebuild ops, into the cache or a bundle");
  command
      .add_option("ops", options.ops,
                  "Built-in ops by name, .cu files, and folders that have an op.toml")
      ->type_name("OP|PATH");
  command.add_flag("--all", options.all, "Every built-in op");
  add_repeated_flag(command, "--from", flags->records, "RECORD",
                    "What a run collected in OPFORGE_RECORD");
  command.add_flag("--remote", options.remote, "Have the workers of OPFORGE_REMOTE compile");
  add_arch_flag(command, options.arch, "The targets");
  command
      .add_option("-j,--jobs", options.jobs,
                  "Compiles at a time (default: MAX_JOBS, else every CPU)")
      ->check(CLI::Range(1, 4096));
  flags->source.add_to(command);
  command.add_option("-o,--output", flags->output, "Write a bundle to this folder")
      ->type_name("DIR")
      ->check([](const std::string& folder) { return folder.empty() ? "it is empty" : ""; });
  add_json_flag(command, invocation);
  command.callback([flags, &invocation] {
    invocation.run = [flags, &invocation] { return run_build(*flags, invocation.json); };
  });
}

}  // namespace opforge::internal
