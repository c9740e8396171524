#include "builder/prebuild/target_selection.hpp"
#include "builder/report/generated_sources.hpp"
#include "cli/flags.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"

namespace opforge::internal {
namespace {

struct PrintFlags {
  std::string op;
  std::string arch;
  SourceFlags source;
};

int run_source(const PrintFlags& flags) {
  Resolver resolver(Settings::from_environment());
  const auto op = builtin_catalog().open(flags.op, flags.source.source());
  const Targets targets = select_targets(flags.arch).targets;
  for (const auto& text : generated_sources(resolver, *op, flags.source.kernels, targets)) {
    print_line(text);
  }
  return exit_done;
}

}  // namespace

void add_source_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<PrintFlags>();
  CLI::App& command =
      *app.add_subcommand("source", "Print the source generated for each variant of an op");
  command
      .add_option("op", flags->op,
                  "A built-in op by name, a .cu file, or a folder that has an op.toml")
      ->type_name("OP|PATH")
      ->required();
  add_arch_flag(command, flags->arch, "The targets");
  flags->source.add_to(command);
  command.callback(
      [flags, &invocation] { invocation.run = [flags] { return run_source(*flags); }; });
}

}  // namespace opforge::internal
