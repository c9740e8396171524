#include <algorithm>

#include "builder/service/stored_tunings.hpp"
#include "cli/flags.hpp"
#include "cli/terminal.hpp"

namespace opforge::internal {
namespace {

Strings row_of(const TriedCandidate& each) {
  const bool was_built = each.registers > 0;
  const std::string verdict = each.outcome == TriedCandidate::Outcome::wrong ? "wrong" : "skipped";
  return {"  " + assignments_text(each.choice),
          each.samples > 0 ? formatted("{:.2f} us", each.microseconds) : verdict,
          was_built ? std::to_string(each.registers) : "",
          was_built ? formatted("{} B", each.spill_bytes) : "", each.reason};
}

void print(const StoredTuning& stored) {
  const Tuning& tuning = stored.tuning;
  print_line(formatted("{} {} on {}{}{}", tuning.op, tuning.kernel, tuning.gpu,
                       tuning.key.empty() ? "" : ", for ", assignments_text(tuning.key)));
  print_line(formatted("  tuned in {:.1f} s at {}, and stored in {}", tuning.seconds, tuning.time,
                       stored.folder.native()));
  std::vector<Strings> rows = {{"  candidate", "time", "registers", "spills", ""}};
  std::ranges::transform(tuning.candidates, std::back_inserter(rows), row_of);
  if (rows.size() > 1) {
    rows[1].back() = "chosen";
  }
  print_table(rows);
  if (tuning.untried > 0) {
    print_line(formatted("  the budget left {} more untried", tuning.untried));
  }
  print_line("");
}

int run_tuned(const std::string& name, bool json) {
  Resolver resolver(Settings::from_environment());
  std::vector<StoredTuning> all = list_tunings(resolver);
  std::erase_if(all, [&](const StoredTuning& stored) {
    return stored.tuning.op != Path(name).stem() && stored.tuning.op != name &&
           stored.tuning.kernel.find(name) == std::string::npos;
  });
  if (json) {
    Json list = Json::array();
    for (const auto& [tuning, folder] : all) {
      list.emplace_back(tuning.json())["folder"] = folder.native();
    }
    print_line(json_text({{"tunings", list}}));
  } else if (all.empty()) {
    print_line(formatted("The cache and the bundles have no results of tuning{}.",
                         name.empty() ? "" : " for " + quote(name)));
  } else {
    std::ranges::for_each(all, print);
  }
  return exit_done;
}

}  // namespace

void add_tuned_command(CLI::App& app, Invocation& invocation) {
  const auto name = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("tuned", "List the stored results of autotuning");
  command.add_option("name", *name, "Only this file, or the kernels with this in their names")
      ->type_name("NAME");
  add_json_flag(command, invocation);
  command.callback([name, &invocation] {
    invocation.run = [name, &invocation] { return run_tuned(*name, invocation.json); };
  });
}

}  // namespace opforge::internal
