#include <array>

#include "builder/report/cluster_status.hpp"
#include "builder/service/cache_admin.hpp"
#include "cli/cache_why.hpp"
#include "cli/flags.hpp"
#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "support/json.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

std::string time_text(std::int64_t nanoseconds) {
  return format_time(nanoseconds / 1'000'000'000);
}

void add_remote_rows(const ClusterStatus& remote, std::vector<Strings>& rows) {
  rows.push_back({"remote", summary_of(remote)});
  if (!remote.problem.empty()) {
    return;
  }
  rows.push_back(
      {"on the remote", formatted("{} hits, {} stores, {} in use", remote.usage.hits,
                                  remote.usage.stores, format_size(remote.usage.bytes))});
  rows.push_back(
      {"queue", formatted("{} waiting, {} running", remote.queue.waiting, remote.queue.running)});
  for (const Worker& worker : remote.workers) {
    rows.push_back({"worker", formatted("{}, with NVRTC {}, {} at a time", worker.name,
                                        join(releases_of(worker), " and "), worker.slots)});
  }
}

int show_stats(Resolver& resolver, bool json) {
  const CacheSummary summary = summarize(resolver.cache(), Freshness::reconciled);
  const Strings folders(summary.folders.begin(), summary.folders.end());
  const auto& [hits, stores, evictions, copies] = summary.statistics;
  const auto remote = cluster_status(resolver);
  if (json) {
    print_line(json_text({{"entries", summary.entries},
                          {"bytes", summary.bytes},
                          {"capacity", summary.capacity},
                          {"probe_results", summary.probe_results},
                          {"hits", hits},
                          {"compiles", stores},
                          {"evictions", evictions},
                          {"fetched", copies},
                          {"folders", folders},
                          {"remote", json_of(remote)}}));
  } else {
    std::vector<Strings> rows = {
        {"folder", folders.empty() ? "none" : join(folders, ", ")},
        {"entries", std::to_string(summary.entries)},
        {"size", formatted("{} of {}", format_size(summary.bytes), format_size(summary.capacity))},
        {"probe results", std::to_string(summary.probe_results)},
        {"on this node", formatted("{} hits, {} compiles, {} fetched, {} evictions", hits, stores,
                                   copies, evictions)}};
    if (remote) {
      add_remote_rows(*remote, rows);
    }
    print_table(rows);
  }
  return exit_done;
}

int show_list(Resolver& resolver, bool json) {
  Json entries = Json::array();
  std::vector<Strings> rows = {
      {"op", "variant", "target", "size", "hits", "last used", "compiler", "key"}};
  for (const auto& [file, labels, hits] : list_kernels(resolver.cache())) {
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

int verify(Resolver& resolver, bool json) {
  return show_cleanup(maintain(resolver.cache(), &Store::verify), " as damaged", json);
}

int prune(Resolver& resolver, bool json) {
  return show_cleanup(maintain(resolver.cache(), &Store::prune), "", json);
}

int clear(Resolver& resolver, bool json) {
  return show_cleanup(maintain(resolver.cache(), &Store::clear), "", json);
}

struct Action {
  const char* name;
  const char* help;
  int (*run)(Resolver&, bool json);
};

constexpr std::array<Action, 5> actions = {{
    {"stats", "Show the cache's size and use", show_stats},
    {"list", "List the compiled kernels", show_list},
    {"verify", "Check every entry, remove the damaged ones and repair the index", verify},
    {"prune", "Remove the least recently used entries down to OPFORGE_CACHE_SIZE", prune},
    {"clear", "Remove every entry", clear},
}};

int run_action(const Action& action, bool json) {
  Settings settings = Settings::from_environment();
  if (settings.cache_size_problem && action.run == prune) {
    throw Error(ErrorCode::invalid_argument, *settings.cache_size_problem);
  }
  settings.bundles.clear();
  Resolver resolver(std::move(settings));
  if (const auto& refusal = resolver.cache().refusal()) {
    warn_about_cache(*refusal + ".");
  }
  return action.run(resolver, json);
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
  const auto op = std::make_shared<std::string>();
  CLI::App& why = *command.add_subcommand("why", "Explain an op's last miss");
  why.add_option("op", *op, "An op's name, or its path")->type_name("OP|PATH")->required();
  add_json_flag(why, invocation);
  why.callback([op, &invocation] {
    invocation.run = [op, &invocation] { return show_why(*op, invocation.json); };
  });
}

}  // namespace opforge::internal
