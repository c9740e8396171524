#include "builder/compile/target_selection.hpp"
#include "cli/flags.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"

namespace opforge::internal {
namespace {

struct SourceFlags {
  std::string op;
  std::string arch;
};

int run_source(const SourceFlags& flags) {
  const auto op = builtin_catalog().open(flags.op);
  for (const Target& target : select_targets(flags.arch).targets) {
    for (const Variant& variant : op->variants()) {
      print_line(op->request(variant, op->preferred(target)).source);
    }
  }
  return exit_done;
}

}  // namespace

void add_source_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<SourceFlags>();
  CLI::App& command =
      *app.add_subcommand("source", "Print the source generated for each variant of an op");
  command.add_option("op", flags->op, "A built-in op by name, or a folder that has an op.toml")
      ->type_name("OP|PATH")
      ->required();
  add_arch_flag(command, flags->arch, "The targets");
  command.callback(
      [flags, &invocation] { invocation.run = [flags] { return run_source(*flags); }; });
}

}  // namespace opforge::internal
