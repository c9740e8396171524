#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>

#include "cli/commands.hpp"
#include "cli/process.hpp"
#include "cli/terminal.hpp"
#include "opforge/error.hpp"
#include "support/json.hpp"

namespace opforge::internal {
namespace {

int run(const Invocation& invocation) {
  try {
    return invocation.run();
  } catch (const Error& error) {
    if (invocation.json) {
      print_line(json_text({{"errors", {error.what()}}}));
    }
    print_error(error.what());
    return error.code() == ErrorCode::invalid_argument ? exit_bad_usage : exit_failed;
  }
}

int parse_and_run(int count, char** arguments) {
  CLI::App app("Builds GPU ops at the moment they are needed, and reports what works.", "opforge");
  app.set_version_flag("--version", "opforge " OPFORGE_VERSION);
  app.require_subcommand(0, 1);
  Invocation invocation;
  add_report_command(app, invocation);
  add_build_command(app, invocation);
  add_source_command(app, invocation);
  add_check_command(app, invocation);
  add_tuned_command(app, invocation);
  add_cache_command(app, invocation);
  add_worker_command(app, invocation);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0 &&
        std::count(arguments, arguments + count, std::string_view("--json")) > 0) {
      print_line(json_text({{"errors", {error.what()}}}));
    }
    const CLI::Error shown(error.get_name(), detail::printable(error.what()),
                           error.get_exit_code());
    return app.exit(shown) == 0 ? exit_done : exit_bad_usage;
  }
  if (!invocation.run) {
    std::fputs(app.help().c_str(), stderr);
    return exit_bad_usage;
  }
  const int status = run(invocation);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    print_error("cannot write to stdout");
    return exit_failed;
  }
  return status;
}

}  // namespace
}  // namespace opforge::internal

int main(int count, char** arguments) {
  opforge::internal::set_up_process();
  try {
    return opforge::internal::parse_and_run(count, arguments);
  } catch (const std::exception& error) {
    opforge::internal::print_error(error.what());
    return opforge::internal::exit_failed;
  }
}
