#include "builder/report/report.hpp"

#include "cli/flags.hpp"
#include "cli/report_text.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

struct ReportFlags {
  ReportOptions options;
  bool hide_warnings = false;
};

int run_report(const ReportFlags& flags, bool json) {
  if (flags.hide_warnings) {
    hide_warnings();
  }
  Session session(builtin_catalog(), Settings::from_environment());
  const Report report = make_report(session, flags.options);
  if (json) {
    print_line(to_json(report));
  } else {
    print_report(report, /*show_warnings=*/!flags.hide_warnings);
  }
  return report.verification_failed() ? exit_failed : exit_done;
}

}  // namespace

void add_report_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<ReportFlags>();
  CLI::App& command =
      *app.add_subcommand("report", "Show which ops work here, and the environment");
  add_arch_flag(command, flags->options.arch, "Answer for these GPUs instead of the visible ones");
  auto* verify = command.add_flag("--verify", flags->options.verify,
                                  "Run each op on each GPU against a reference");
  add_repeated_flag(command, "-D", flags->options.defines, "NAME[=VALUE]",
                    "A define for the half-precision trials");
  command
      .add_flag("--hide_operator_status,--hide-operator-status", flags->options.environment_only,
                "Show only the environment")
      ->excludes(verify);
  command.add_flag("--hide_errors_and_warnings,--hide-errors-and-warnings", flags->hide_warnings,
                   "Leave out causes and remedies");
  add_json_flag(command, invocation);
  command.callback([flags, &invocation] {
    invocation.run = [flags, &invocation] { return run_report(*flags, invocation.json); };
  });
}

}  // namespace opforge::internal
