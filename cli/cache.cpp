#include <array>
#include <ctime>

#include "builder/compile/cache_admin.hpp"
#include "builder/settings.hpp"
#include "cli/flags.hpp"
#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "support/json.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

/// In UTC, as ISO 8601 writes it.
std::string time_text(std::int64_t nanoseconds) {
  const std::time_t seconds = nanoseconds / 1'000'000'000;
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&seconds, &parts));
  return text.data();
}

int show_stats(const Cache& cache, bool json) {
  const CacheSummary summary = summarize(cache, Freshness::reconciled);
  const Strings folders(summary.folders.begin(), summary.folders.end());
  const auto& [hits, stores, evictions] = summary.statistics;
  if (json) {
    print_line(json_text({{"entries", summary.entries},
                          {"bytes", summary.bytes},
                          {"capacity", summary.capacity},
                          {"probe_results", summary.probe_results},
                          {"hits", hits},
                          {"compiles", stores},
                          {"evictions", evictions},
                          {"folders", folders}}));
  } else {
    print_table(
        {{"folder", folders.empty() ? "none" : join(folders, ", ")},
         {"entries", std::to_string(summary.entries)},
         {"size", formatted("{} of {}", format_size(summary.bytes), format_size(summary.capacity))},
         {"probe results", std::to_string(summary.probe_results)},
         {"on this node",
          formatted("{} hits, {} compiles, {} evictions", hits, stores, evictions)}});
  }
  return exit_done;
}

int show_list(const Cache& cache, bool json) {
  Json entries = Json::array();
  std::vector<Strings> rows = {
      {"op", "variant", "target", "size", "hits", "last used", "compiler", "key"}};
  for (const auto& [file, labels, hits] : list_kernels(cache)) {
    entries.push_back({{"op", labels.name},
                       {"variant", labels.variant},
                       {"target", labels.target},
                       {"bytes", file.bytes},
                       {"hits", hits},
                       {"last_used", time_text(file.last_used)},
                       {"compiler", labels.provenance},
                       {"key", file.key.hex()}});
    rows.push_back({labels.kind.empty() ? "(damaged)" : labels.name, labels.variant, labels.target,
                    format_size(file.bytes), std::to_string(hits), time_text(file.last_used),
                    labels.provenance, file.key.hex().substr(0, 12)});
  }
  if (json) {
    print_line(json_text({{"entries", entries}}));
  } else {
    print_table(rows);
  }
  return exit_done;
}

int show_cleanup(const Cleanup& cleanup, const char* adjective, bool json) {
  if (json) {
    print_line(json_text({{"examined", cleanup.examined},
                          {"removed", cleanup.removed},
                          {"bytes_freed", cleanup.bytes_freed},
                          {"errors", cleanup.failures}}));
  } else {
    print_line(formatted("examined {} files and removed {}{} ({})", cleanup.examined,
                         cleanup.removed, adjective, format_size(cleanup.bytes_freed)));
  }
  for (const auto& failure : cleanup.failures) {
    print_error(failure);
  }
  return cleanup.failures.empty() ? exit_done : exit_failed;
}

int verify(const Cache& cache, bool json) {
  return show_cleanup(maintain(cache, &Store::verify), " as damaged", json);
}

int prune(const Cache& cache, bool json) {
  return show_cleanup(maintain(cache, &Store::prune), "", json);
}

int clear(const Cache& cache, bool json) {
  return show_cleanup(maintain(cache, &Store::clear), "", json);
}

struct Action {
  const char* name;
  const char* help;
  int (*run)(const Cache&, bool json);
};

constexpr std::array<Action, 5> actions = {{
    {"stats", "Show the cache's size and use", show_stats},
    {"list", "List the compiled kernels", show_list},
    {"verify", "Check every entry, remove the damaged ones and repair the index", verify},
    {"prune", "Remove the least recently used entries down to OPFORGE_CACHE_SIZE", prune},
    {"clear", "Remove every entry", clear},
}};

int run_action(const Action& action, bool json) {
  const Settings settings = Settings::from_environment();
  if (settings.cache_size_problem) {
    if (action.run == prune) {
      throw Error(ErrorCode::invalid_argument, *settings.cache_size_problem);
    }
    warn_once("cache size", *settings.cache_size_problem);
  }
  const Cache cache(settings.cache);
  if (cache.refusal()) {
    warn_about_cache(*cache.refusal() + ".");
  }
  return action.run(cache, json);
}

}  // namespace

void add_cache_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command = *app.add_subcommand("cache", "Look after the cache");
  command.require_subcommand(1);
  add_json_flag(command, invocation);
  for (const Action& action : actions) {
    CLI::App& subcommand = *command.add_subcommand(action.name, action.help);
    add_json_flag(subcommand, invocation);
    subcommand.callback(
        [&] { invocation.run = [&] { return run_action(action, invocation.json); }; });
  }
}

}  // namespace opforge::internal
